"""One reading of a message, however it was stored and whichever programs marked it since."""

import re

from mailfilter.message.charsets import decode, decode_words
from mailfilter.message.edit import BOM, SUBJECT_TAG, header_end
from mailfilter.message.mime import MAX_HEADER, ends

MAX_VALUE = 300
MAX_ENCODED_VALUE = 1500
OUR_RECEIVED_MARK = "(mailfilter)"

# Filters' verdicts, and what delivery agents and mail clients add after the mail was scored.
_ADDED_LATER = re.compile(
    r"x-(?:spam|bogosity|rspam|dspam|crm114|mozilla|imap|evolution|envelope|gmail-labels|gm-thrid"
    r"|gm-labels|kmail|amavis|virus-|forefront-antispam|microsoft-antispam|ms-exchange-organization"
    r"|proofpoint-spam|barracuda-spam|icloud-spam|yahoofilteredbulk|sieve|getmail)"
    r"|x-[\w-]*(?:mailscanner|spam-?(?:score|status|flag|level|check|report))"
    r"|(?:x-(?:status|keywords|uid|uidl|tuid|account-key|original-to|label|delivered-to)|status"
    r"|content-length|lines|return-path|delivered-to|envelope-to|delivery-date)$"
)
_FIELD = re.compile(r"([!-9;-~]{1,80})[ \t]*:")
_KNOWN_FIELD = re.compile(
    rb"(?im)^(?:from|to|subject|date|received|return-path|message-id|mime-version|content-[\w-]+"
    rb"|delivered-to|reply-to|cc|sender|x-[\w-]+|status)[ \t]*:"
)
_SEPARATOR = re.compile(
    rb"From (?![ \t]*:)[^\n]*+\n(?=[!-9;-~]+[ \t]*:|>From )(?:>From [^\n]*+\n)?"
)
_ESCAPED_FROM = re.compile(rb"\n>+From ")
_LEADING_TAGS = re.compile(rf"(?:(?:{SUBJECT_TAG.pattern.removeprefix('(?i)')})\s*)+", re.I)

Field = tuple[str, str]


def normalise(raw: bytes) -> bytes:
    """LF line ends, and no BOM or mbox separator."""
    raw = raw.removeprefix(BOM)
    if b"\r" in raw:
        raw = raw.replace(b"\r\n", b"\n")
    if separator := _SEPARATOR.match(raw):
        raw = raw[separator.end() :]
    return raw


def unescape_from_lines(text: bytes) -> bytes:
    return _ESCAPED_FROM.sub(b"\nFrom ", b"\n" + text)[1:] if b">From " in text else text


def header_block(mail: bytes) -> tuple[bytes, int]:
    """The header and where the body starts. Bare text has no header."""
    end = header_end(mail)
    head = ends(mail, MAX_HEADER, 0, end)
    return (head, end + 1) if _KNOWN_FIELD.search(head) else (b"", 0)


def read_fields(head: bytes) -> tuple[list[Field], str]:
    """Decoded fields, and the text of lines that are not fields."""
    fields, stray = [], []
    for line in head.replace(b"\n\t", b" ").replace(b"\n ", b" ").split(b"\n"):
        text = line.decode() if line.isascii() else decode(line, context=head[:8000])
        start = _FIELD.match(text)
        if not start:
            stray.append(text)
            continue
        name = start[1].lower()
        if _ADDED_LATER.match(name):
            continue
        value = " ".join(text[start.end() :].split())
        if name == "subject":
            value = without_tags(decode_words(without_tags(value)[:MAX_ENCODED_VALUE]).strip())
        elif name == "received":
            if OUR_RECEIVED_MARK in value:
                continue
            route, mark, date = value.rpartition(";")
            value = route[: MAX_VALUE - 50] + mark + date
        else:
            value = decode_words(value[:MAX_ENCODED_VALUE])
        if value:
            fields.append((start[1], value[:MAX_VALUE]))
    return fields, " ".join(stray)


def without_tags(subject: str) -> str:
    tags = _LEADING_TAGS.match(subject)
    return subject[tags.end() :] if tags else subject
