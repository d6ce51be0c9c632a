"""The schema. A released migration never changes: add one, and raise FORMAT_VERSION."""

import fcntl
import os

from sqlite_utils import Database, Migrations

from mailfilter.store.database import APPLICATION_ID, FORMAT_VERSION, Connection, transaction

migrations = Migrations("mailfilter")


@migrations()
def create_tables(db: Database) -> None:
    for statement in (
        "create table meta (key text primary key, value text not null) without rowid",
        """create table ledger (
            identity blob not null unique, is_spam integer not null,
            dated integer not null, extract blob not null)""",
        "create index ledger_by_age on ledger (is_spam, dated, identity)",
        "create table totals (is_spam integer primary key, messages integer not null)",
        "insert into totals values (0, 0), (1, 0)",
        # What happened to the ledger since the last fit. A removed message leaves its extract.
        """create table changes (
            seq integer primary key autoincrement, identity blob not null,
            was integer, now integer, extract blob)""",
        "create index changes_removed on changes (identity) where extract is not null",
        """create trigger learned after insert on ledger begin
            update totals set messages = messages + 1 where is_spam = new.is_spam;
            insert into changes (identity, now) values (new.identity, new.is_spam); end""",
        """create trigger relabelled after update of is_spam on ledger begin
            update totals
            set messages = messages - (is_spam = old.is_spam) + (is_spam = new.is_spam);
            insert into changes (identity, was, now)
            values (new.identity, old.is_spam, new.is_spam); end""",
        """create trigger removed after delete on ledger begin
            update totals set messages = messages - 1 where is_spam = old.is_spam;
            insert into changes (identity, was, extract)
            values (old.identity, old.is_spam, old.extract); end""",
        "create table snapshot (id integer primary key, entries blob not null)",
        "create table patches (seq integer primary key, patch blob not null)",
        """create table words (
            word text primary key, ham integer not null, spam integer not null) without rowid""",
        """create table folders (
            id integer primary key, path blob not null, explicit integer not null,
            unique (path, explicit))""",
        """create table sightings (
            folder integer, name blob, evidence integer not null, identity blob not null,
            dated integer not null, primary key (folder, name)) without rowid""",
        """create table junked (
            identity blob, account integer, primary key (identity, account)) without rowid""",
    ):
        db.execute(statement)


def migrate(db: Connection, path: str) -> None:
    # SQLite refuses a second switch to WAL outright instead of waiting for the first.
    folder = os.open(os.path.dirname(os.path.abspath(path)), os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        db.execute("pragma page_size = 8192")
        db.execute("pragma auto_vacuum = incremental")
        db.execute("pragma journal_mode = wal")
        with transaction(db):
            migrations.apply(Database(db, execute_plugins=False))
            db.execute(f"pragma application_id = {APPLICATION_ID}")
            db.execute(f"pragma user_version = {FORMAT_VERSION}")
    finally:
        os.close(folder)
