"""The leaf parts of a message, in one pass whatever its size or depth.

`email` reads the MIME fields. Parts are cut here, as offsets, because its parser copies
every line of every attachment and recurses on nesting.
"""

import binascii
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from mailfilter.message.edit import header_end

if TYPE_CHECKING:
    from email.message import Message

MAX_DELIMITERS = 4000  # past these, only the last TAIL_BYTES of the message are searched
TAIL_BYTES = 64_000
MAX_FIELD, MAX_PARAMETERS = 1000, 12  # `email` is quadratic in a field's quoted semicolons
MAX_HEADER = 200_000
MESSAGE_TYPES = ("message/rfc822", "message/global")
_ENCODINGS = ("base64", "quoted-printable")

_MIME_FIELDS = [
    re.compile(rb"\ncontent-%b[ \t]*+:" % name)
    for name in (b"type", b"transfer-encoding", b"disposition")
]
_FIELD_END = re.compile(rb"\n(?![ \t])")
_FIELD_START = re.compile(rb"[!-9;-~]{1,80}[ \t]*:|\r?\n")
_DELIMITER = re.compile(rb"\n--([^\n]{0,250})")
_BASE64_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_NOT_BASE64 = bytes(set(range(256)) - set(_BASE64_ALPHABET + b"="))
_NEEDED_PARAMETER = re.compile(r"(?i)(?:boundary|charset)\s*=[^;]*")
_PADDING = re.compile(rb"=+")


class MimeFields(NamedTuple):
    content_type: str
    charset: str
    boundary: bytes
    encoding: str
    filename: str
    attached: bool


class Part(NamedTuple):
    fields: MimeFields
    start: int
    end: int
    choice: tuple[int, int] | None  # (which multipart/alternative, which of its choices)


def ends(raw: bytes, limit: int, start: int, end: int) -> bytes:
    """A stretch of `raw`; over `limit`, its first and last lines, so padding hides neither."""
    if end - start <= limit:
        return raw[start:end]
    tail = end - limit // 4
    line = raw.find(b"\n", tail, tail + 1000)
    return raw[start : start + limit * 3 // 4] + b"\n" + raw[max(tail, line + 1) : end]


def _parameter(message: "Message", name: str, field: str = "content-type") -> str:
    try:
        value = message.get_param(name, "", field)
    except (ValueError, TypeError):  # some RFC 2231 continuations
        return ""
    return value[2] if isinstance(value, tuple) else value


@lru_cache(maxsize=1024)
def _parse_fields(content_type: bytes, encoding: bytes, disposition: bytes) -> MimeFields:
    if not (content_type or encoding or disposition):
        return MimeFields("text/plain", "", b"", "", "", False)
    from email.message import Message  # a tenth of the pipe's start

    message = Message()
    for name, value in (("content-type", content_type), ("content-disposition", disposition)):
        parameters = value.decode("latin-1").replace("\n", "").strip().split(";", MAX_PARAMETERS)
        if len(parameters) > MAX_PARAMETERS:
            parameters[-1] = ";".join(_NEEDED_PARAMETER.findall(parameters[-1])[:2])
        message[name] = ";".join(parameters)
    kind = message.get_content_type().split()[0]
    charset = boundary = filename = ""
    if kind.startswith("multipart/"):
        boundary = _parameter(message, "boundary").rstrip()
    elif kind.startswith("text/"):
        charset = _parameter(message, "charset")
    if b"name" in (content_type + disposition).lower():
        filename = _parameter(message, "filename", "content-disposition")
        filename = filename or _parameter(message, "name")
    return MimeFields(
        kind,
        charset,
        boundary.encode("latin-1", "replace"),
        encoding.decode("latin-1").strip().lower(),
        filename,
        message.get_content_disposition() == "attachment",
    )


def _read_header(raw: bytes, start: int, end: int, default: bytes = b"") -> tuple[MimeFields, int]:
    stop = header_end(raw, start, end)
    head = b"\n" + ends(raw, MAX_HEADER, start, stop)
    lowered = head.lower()
    found = [field.search(lowered) for field in _MIME_FIELDS]  # repeats are many in hostile mail
    kind, encoding, disposition = [
        _FIELD_END.split(head[name.end() : name.end() + MAX_FIELD], 1)[0] if name else b""
        for name in found
    ]
    fields = _parse_fields(kind if found[0] else default, encoding, disposition)
    if not any(found) and not _FIELD_START.match(raw, start, end):
        return fields, start
    return fields, min(stop + 1, end)


def _delimiters(raw: bytes, start: int) -> Iterator[re.Match[bytes]]:
    for count, line in enumerate(_DELIMITER.finditer(raw, start)):
        if count == MAX_DELIMITERS:
            yield from _DELIMITER.finditer(raw, max(line.start(), len(raw) - TAIL_BYTES))
            return
        yield line


class _Multipart:
    """A multipart whose closing delimiter has not been met."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self.children = 0

    def next_choice(self) -> tuple[int, int] | None:
        self.children += 1
        if self.part.fields.content_type == "multipart/alternative":
            return self.part.start, self.children
        return self.part.choice


def _enter(raw: bytes, start: int, end: int, parent: _Multipart | None = None) -> Part:
    in_digest = parent and parent.part.fields.content_type == "multipart/digest"
    fields, body = _read_header(raw, start, end, b"message/rfc822" if in_digest else b"")
    for _ in range(20):
        if fields.content_type not in MESSAGE_TYPES or fields.encoding in _ENCODINGS:
            break
        fields, body = _read_header(raw, body, end)
    return Part(fields, body, end, parent.next_choice() if parent else None)


def leaves(raw: bytes) -> Iterator[Part]:
    """The parts of a message with LF line ends. A multipart with no parts is itself a leaf."""
    top = _enter(raw, 0, len(raw))
    if not top.fields.boundary:
        yield top
        return
    opened = {top.fields.boundary: _Multipart(top)}
    unread: int | None = None  # where a part began whose header is still to be read
    parent = None
    current: Part | None = top  # None in an epilogue
    for line in _delimiters(raw, top.start - 1):
        if unread is not None:
            current, unread = _enter(raw, unread, max(line.start() + 1, unread), parent), None
            if current.fields.boundary:
                opened[current.fields.boundary] = _Multipart(current)
        name = line[1].rstrip()
        owner = opened.get(name) or (opened.get(name[:-2]) if name.endswith(b"--") else None)
        if not owner:
            continue
        if current and current is not owner.part:  # its own preamble is never shown
            yield current._replace(end=max(line.start(), current.start))
        current = None
        if name in opened:
            unread, parent = min(line.end() + 1, len(raw)), owner
    if unread is not None:
        current = _enter(raw, unread, len(raw), parent)
    if current:
        yield current._replace(end=len(raw))


def _from_base64(data: bytes) -> bytes:
    sample = data[:400].strip().replace(b"\n", b"")
    if len(sample.translate(None, _NOT_BASE64)) < 0.9 * len(sample) and not sample.isascii():
        return data  # a gateway decoded it and left the label
    runs = _PADDING.split(data.translate(None, _NOT_BASE64))
    return b"".join(
        binascii.a2b_base64(run[: len(run) - (len(run) % 4 == 1)] + b"==") for run in runs
    )


def transfer_decode(data: bytes, encoding: str) -> bytes:
    if encoding.startswith("base64"):
        return _from_base64(data)
    if encoding.startswith("quoted-printable"):
        return binascii.a2b_qp(data)
    return data
