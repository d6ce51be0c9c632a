"""One reading of a message, however it was stored and whichever programs marked it since."""

import re
from functools import lru_cache
from typing import NamedTuple

from mailfilter.message.charsets import decode, decode_words, without_zero_width
from mailfilter.message.edit import BOM, OUR_FIELDS, SUBJECT_TAG, header_end
from mailfilter.message.mime import MAX_HEADER, ends

MAX_FIELD_CHARACTERS = 5000
MAX_VALUE = 300
MAX_ENCODED_VALUE = 1500
OUR_RECEIVED_MARK = "(mailfilter)"

_ALWAYS_KEPT = ("subject", "from", "to", "reply-to", "date", "message-id")
# Filters' verdicts, and what delivery agents and mail clients add after the mail was scored.
_ADDED_LATER = re.compile(
    r"x-(?:spam|bogosity|rspam|dspam|crm114|mozilla|imap|evolution|envelope|gmail-labels|gm-thrid"
    r"|gm-labels|kmail|amavis|virus-|forefront-antispam|microsoft-antispam|ms-exchange-organization"
    r"|proofpoint-spam|barracuda-spam|icloud-spam|yahoofilteredbulk|sieve|getmail)"
    r"|x-[\w-]*(?:mailscanner|spam-?(?:score|status|flag|level|check|report))"
    r"|(?:x-(?:status|keywords|uid|uidl|tuid|account-key|original-to|label|delivered-to)|status"
    r"|content-length|lines|return-path|delivered-to|envelope-to|delivery-date)$"
)
_NAME = re.compile(r"[!-9;-~]{1,80}")
_KNOWN_FIELD = re.compile(
    rb"(?im)^(?:from|to|subject|date|received|return-path|message-id|mime-version|content-[\w-]+"
    rb"|delivered-to|reply-to|cc|sender|x-[\w-]+|status)[ \t]*:"
)
_SEPARATOR = re.compile(
    rb"From (?![ \t]*:)[^\n]*+\n(?=[!-9;-~]+[ \t]*:|>From )(?:>From [^\n]*+\n)?"
)
_OURS_ON_TOP = re.compile(rb"(?:(?:%b):[^\n]*\n(?![ \t])){1,4}" % "|".join(OUR_FIELDS).encode())
_ESCAPED_FROM = re.compile(rb"\n>+From ")

Field = tuple[str, str]


class Header(NamedTuple):
    fields: tuple[Field, ...]  # decoded, without the subject
    subject: str
    stray: str  # lines that are not fields, which a mail server takes for body text


def normalise(raw: bytes) -> bytes:
    """LF line ends, and no BOM, mbox separator or fields of ours before the mail."""
    raw = raw.removeprefix(BOM)
    if b"\r" in raw:
        raw = raw.replace(b"\r\n", b"\n").replace(b"\r\n", b"\n")  # some are converted twice
        raw = raw if b"\n" in raw else raw.replace(b"\r", b"\n")
    for added in (_SEPARATOR, _OURS_ON_TOP):
        if found := added.match(raw):
            raw = raw[found.end() :]
    return raw


def unescape_from_lines(text: bytes) -> bytes:
    return _ESCAPED_FROM.sub(b"\nFrom ", b"\n" + text)[1:] if b">From " in text else text


def header_block(mail: bytes) -> tuple[bytes, int]:
    """The header and where the body starts. Bare text has no header."""
    end = header_end(mail)
    head = ends(mail, MAX_HEADER, 0, end)
    return (head, end + 1) if _KNOWN_FIELD.search(head) else (b"", 0)


@lru_cache(maxsize=2048)
def _known_as(written: str) -> str | None:
    """A field's name in lower case: empty for one to leave out, and None if it is no name."""
    name = written.rstrip(" \t").lower()
    if not _NAME.fullmatch(name):
        return None
    return "" if _ADDED_LATER.match(name) else name


def _unfolded_lines(head: bytes) -> list[str]:
    unfolded = head.replace(b"\t", b" ").replace(b"\n ", b" ")
    while b"  " in unfolded:  # several times quicker than a pattern, or than splitting each value
        unfolded = unfolded.replace(b"    ", b" ").replace(b"  ", b" ")
    if unfolded.isascii():
        return unfolded.decode().split("\n")
    lines = [
        line.decode() if line.isascii() else decode(line, context=head[:8000])
        for line in unfolded.split(b"\n")
    ]
    return list(map(without_zero_width, lines))


def read_header(head: bytes) -> Header:
    fields, stray = [], []
    subject, room, wanted = "", MAX_FIELD_CHARACTERS, set(_ALWAYS_KEPT)
    for line in _unfolded_lines(head):
        written, colon, value = line.partition(":")
        name = _known_as(written[:100]) if colon else None
        if name is None:
            stray.append(line)
        if not name or (room < 0 and name not in wanted):
            continue
        wanted.discard(name)
        value = value.strip()
        if name == "subject":
            subject = subject or without_tags(
                decode_words(without_tags(value)[:MAX_ENCODED_VALUE]).strip()
            )
            continue
        if name == "received":
            route, mark, date = value.rpartition(";")
            value = "" if OUR_RECEIVED_MARK in value else route[: MAX_VALUE - 50] + mark + date
        elif "=?" in value:
            value = decode_words(value[:MAX_ENCODED_VALUE])
        if value := value[:MAX_VALUE]:
            room -= len(name) + len(value)
            fields.append((written[: len(name)], value))
    return Header(tuple(fields), subject[:MAX_VALUE], " ".join(stray))


def without_tags(subject: str) -> str:
    start = 0
    while start < MAX_VALUE and (tag := SUBJECT_TAG.match(subject, start)):
        start = tag.end() + subject.startswith(" ", tag.end())
    return subject[start:]
