"""A message as the ledger knows it: an identity, a date and an extract."""

import hashlib
import time
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

from mailfilter.message.extract import Extract, extract_normalised
from mailfilter.message.fields import header_block, normalise, unescape_from_lines

IDENTITY_BYTES = 16
_IDENTIFYING = ("from", "to", "date", "message-id")


class Example(NamedTuple):
    identity: bytes
    dated: int
    packed: bytes


def _date(found: Extract, fallback: float) -> int:
    """When it arrived. Senders forge Date, so the last hop's clock comes first."""
    now = time.time()
    for text in (found.field("received").rpartition(";")[2], found.field("date")):
        try:
            parsed = parsedate_tz(text)
            if parsed and 0 < (seconds := mktime_tz(parsed)) < now + 86400:
                return seconds
        except (ValueError, OverflowError, IndexError):
            continue
    return int(fallback or now)


def as_example(raw: bytes, saved_at: float = 0) -> Example:
    mail = normalise(raw)
    found = extract_normalised(mail)
    names = "\n".join([found.subject, *map(found.field, _IDENTIFYING), ""])
    digest = hashlib.sha256(names.encode())
    digest.update(
        unescape_from_lines(mail[header_block(mail)[1] :].rstrip()) or found.text.encode()
    )
    return Example(digest.digest()[:IDENTITY_BYTES], _date(found, saved_at), found.pack())
