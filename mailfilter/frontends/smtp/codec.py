"""SMTP's framing of a message, and the text that we add to a dialogue."""

import re
import time
from collections.abc import Iterable
from email.utils import formatdate
from functools import lru_cache

from mailfilter.message.fields import OUR_RECEIVED_MARK

END_OF_DATA = b"\r\n.\r\n"
XFORWARD_NAMES = ("NAME", "ADDR", "PORT", "PROTO", "HELO", "IDENT", "SOURCE")
_CR_BEFORE_LONE_DOT = re.compile(rb"\r(?=\.[\r\n])")
_XTEXT = re.compile(r"[!-<>-~]{1,255}")
_NOT_TOKEN = re.compile(r"[^A-Za-z0-9.:_\[\]-]")
_MAX_COMMAND = 500


class DataReader:
    """Collects DATA. Only CRLF . CRLF ends it."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._buffer = bytearray(b"\r\n")
        self.too_large = False

    def feed(self, chunk: bytes) -> bytes | None:
        """Returns what followed the end of the message, or None if there is more to come."""
        buffer = self._buffer
        searched = max(len(buffer) - len(END_OF_DATA), 0)
        buffer += chunk
        end = buffer.find(END_OF_DATA, searched)
        if end < 0:
            if (
                self.too_large or len(buffer) > self._limit * 4 // 3 + 10
            ):  # stuffed dots do not count
                self.too_large = True
                del buffer[: -len(END_OF_DATA)]
            return None
        rest = bytes(buffer[end + len(END_OF_DATA) :])
        del buffer[end + 2 :]
        return rest

    def message(self) -> bytes | None:
        """None if it is over the limit."""
        stuffed, self._buffer = self._buffer, bytearray()
        stuffed = stuffed.replace(b"\r\n.", b"\r\n")
        del stuffed[:2]
        return None if self.too_large or len(stuffed) > self._limit else with_crlf(bytes(stuffed))


def with_crlf(message: bytes) -> bytes:
    """Leave nothing that a lax next hop could take for the end of DATA. Other bare CRs stay."""
    if message.count(b"\n") != message.count(b"\r\n"):
        message = message.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    return _CR_BEFORE_LONE_DOT.sub(b"\r\n", message) if b"\r." in message else message


def framed(trace: bytes, message: bytes) -> bytes:
    """Our Received field and a message with CRLF line ends, as DATA."""
    first_dot = b"." if message.startswith(b".") else b""
    return b"".join((trace, first_dot, message.replace(b"\n.", b"\n.."), b".\r\n"))


def format_reply(code: int, text: str) -> bytes:
    *lines, last = text.replace("\r", " ").split("\n")
    joined = "".join(f"{code}-{line}\r\n" for line in lines) + f"{code} {last}"
    return joined.encode("utf-8", "surrogateescape")


def _token(text: str) -> str:
    return _NOT_TOKEN.sub("_", text[:255]) or "unknown"


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, localtime=True)


def received_field(helo: str, address: str, hostname: str, protocol: str) -> bytes:
    literal = f" ([{'IPv6:' if ':' in address else ''}{_token(address)}])" if address else ""
    return (
        f"Received: from {_token(helo)}{literal}\r\n"
        f"\tby {_token(hostname)} {OUR_RECEIVED_MARK} with"
        f" {protocol};\r\n\t{_date(int(time.time()))}\r\n"
    ).encode()


def parse_xforward(argument: str) -> dict[str, str] | None:
    pairs = [word.partition("=") for word in argument.split()]
    if pairs and all(
        name.upper() in XFORWARD_NAMES and _XTEXT.fullmatch(value) for name, _, value in pairs
    ):
        return {name.upper(): value for name, _, value in pairs}
    return None


def own_xforward(helo: str, address: str, protocol: str) -> dict[str, str]:
    """For a client that came to us directly: the next hop would otherwise see only us."""
    if not address:
        return {}
    return {
        "ADDR": f"IPv6:{address}" if ":" in address else address,
        "HELO": _token(helo),
        "PROTO": protocol,
    }


def xforward_commands(values: dict[str, str], offered: Iterable[str]) -> list[bytes]:
    commands: list[bytes] = []
    for name in offered:
        if name in values:
            word = f" {name}={values[name]}".encode()
            if commands and len(commands[-1]) + len(word) <= _MAX_COMMAND:
                commands[-1] += word
            else:
                commands.append(b"XFORWARD" + word)
    return commands
