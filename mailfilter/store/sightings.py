"""Which files have been read, so that a run reads only what is new or has moved."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from mailfilter.store.database import Connection


class Sighting(NamedTuple):
    name: bytes
    evidence: int
    identity: bytes
    dated: int


# A Sighting as a plain tuple, which is quicker when there are hundreds of thousands.
SightingRow = tuple[bytes, int, bytes, int]


class Sightings:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def folder_id(self, path: str, *, explicit: bool = False) -> int:
        key = (os.fsencode(os.path.abspath(path)), explicit)
        query = "select id from folders where path = ? and explicit = ?"
        if not self._db.execute(query, key).fetchone():
            self._db.execute("insert or ignore into folders (path, explicit) values (?, ?)", key)
        return int(self._db.execute(query, key).fetchone()[0])

    def in_folder(self, folder: int) -> dict[bytes, SightingRow]:
        query = "select name, evidence, identity, dated from sightings where folder = ?"
        return {row[0]: row for row in self._db.execute(query, (folder,)).fetchall()}

    def update(self, folder: int, seen: Iterable[Sighting], gone: Iterable[bytes]) -> None:
        self._db.executemany(
            "delete from sightings where folder = ? and name = ?", ((folder, n) for n in gone)
        )
        self._db.executemany(
            "insert or replace into sightings values (?, ?, ?, ?, ?)",
            ((folder, *s) for s in sorted(seen)),
        )

    def was_junked(self, identity: bytes, account: int) -> bool:
        query = "select 1 from junked where identity = ? and account = ?"
        return bool(self._db.execute(query, (identity, account)).fetchone())

    def mark_junked(self, pairs: Iterable[tuple[bytes, int]]) -> None:
        self._db.executemany("insert or ignore into junked values (?, ?)", pairs)

    def prune(self) -> None:
        """Drop what is known of folders that no longer exist, and of messages no longer seen."""
        for folder, path in self._db.execute("select id, path from folders").fetchall():
            if not os.path.isdir(path):
                self._db.execute("delete from sightings where folder = ?", (folder,))
                self._db.execute("delete from junked where account = ?", (folder,))
                self._db.execute("delete from folders where id = ?", (folder,))
        self._db.execute(
            "delete from junked where identity not in (select identity from sightings)"
        )
