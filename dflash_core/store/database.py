"""The SQLite file that the dashboard, the command line and the workers share."""

import random
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from dflash_core.errors import InputError
from dflash_core.store.home import HOME_VARIABLE, data_folder
from dflash_core.store.upgrade import upgrade_runs

STORE = "store.sqlite3"
BUSY_TIMEOUT_S = 30
RESERVE, RESERVE_BYTES = "reserve", 1_000_000

# Entry i takes a store from format i to format i + 1. Append to this list; never change a released entry.
MIGRATIONS: tuple[str | Callable[[sqlite3.Connection], None], ...] = (
    """
    CREATE TABLE configs (
        id TEXT PRIMARY KEY, created REAL NOT NULL, drafter TEXT NOT NULL, target TEXT NOT NULL,
        bare INTEGER NOT NULL, document TEXT NOT NULL, origins TEXT NOT NULL
    );
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, created REAL NOT NULL, kind TEXT NOT NULL, status TEXT NOT NULL,
        drafter TEXT, target TEXT, request TEXT NOT NULL, holds TEXT NOT NULL, processes TEXT NOT NULL,
        stop_requested INTEGER NOT NULL DEFAULT 0, progress TEXT NOT NULL DEFAULT '{}',
        facts TEXT NOT NULL DEFAULT '{}', error TEXT, ended REAL
    );
    CREATE TABLE entries (
        id INTEGER PRIMARY KEY, run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, kind TEXT NOT NULL,
        body TEXT NOT NULL
    );
    CREATE INDEX entries_of_a_run ON entries (run, kind, id);
    CREATE TABLE library (
        location TEXT PRIMARY KEY, created REAL NOT NULL, name TEXT NOT NULL, note TEXT NOT NULL DEFAULT '',
        kind TEXT NOT NULL, size_bytes INTEGER NOT NULL
    );
    CREATE TABLE digests (
        path TEXT PRIMARY KEY, size_bytes INTEGER NOT NULL, modified_ns INTEGER NOT NULL, sha256 TEXT NOT NULL
    );
    """,
    "ALTER TABLE runs ADD COLUMN name TEXT NOT NULL DEFAULT ''",
    """
    ALTER TABLE runs ADD COLUMN is_bad_input INTEGER NOT NULL DEFAULT 0;
    UPDATE runs SET is_bad_input = 1 WHERE json_extract(facts, '$.bad_input')
    """,
    """
    ALTER TABLE digests ADD COLUMN changed TEXT NOT NULL DEFAULT '';
    CREATE TABLE value_faults (sha256 TEXT PRIMARY KEY, size_bytes INTEGER NOT NULL, faults TEXT NOT NULL)
    """,
    upgrade_runs,
)
FORMAT_VERSION = len(MIGRATIONS)
Value = TypeVar("Value")


class StoreError(InputError):
    """The store cannot be read or written."""


@contextmanager
def database() -> Iterator[sqlite3.Connection]:
    """A connection whose writes are committed together when the block ends."""
    path = data_folder() / STORE
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_S)) as connection:
            connection.row_factory = sqlite3.Row
            if _version(connection) != FORMAT_VERSION:
                _migrate(connection, path)
            connection.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL")
            with connection:
                yield connection
    except sqlite3.DatabaseError as error:
        if type(error) not in (sqlite3.OperationalError, sqlite3.DatabaseError):
            raise
        if shutil.disk_usage(path.parent).free < RESERVE_BYTES:
            with suppress(OSError):
                path.with_name(RESERVE).unlink()
            raise StoreError(f"The disk of {path.parent} is full. Free some space, or clear the traces.") from None
        raise StoreError(
            f"The store {path} cannot be used: {error}. Free some space, restore it, or set {HOME_VARIABLE} to "
            "another folder."
        ) from None


def keep_reserve() -> None:
    """Hold some space back, so that on a full disk a run can still record its end, and runs can be deleted."""
    path = data_folder() / RESERVE
    with suppress(OSError):
        if not path.exists() and shutil.disk_usage(path.parent).free > 2 * RESERVE_BYTES:
            path.write_bytes(random.randbytes(RESERVE_BYTES))  # Zeros would take no space where files are compressed.


def retry_on_full_disk(action: Callable[[], Value]) -> Value:
    """Try twice. On a full disk the first failure deletes the reserve file, which makes room for the second try."""
    with suppress(StoreError):
        return action()
    return action()


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    from filelock import FileLock  # It is slow to import, and `check` opens the store.

    with FileLock(path.with_suffix(".lock")):
        version = _version(connection)
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, from a newer DFlash Lens; this one reads up to {FORMAT_VERSION}. "
                "Upgrade it. The store was left as it is."
            )
        connection.execute("PRAGMA journal_mode = WAL")
        for reached, step in enumerate(MIGRATIONS[version:], start=version + 1):
            if isinstance(step, str):
                connection.executescript(f"BEGIN; {step}")
            else:
                connection.execute("BEGIN")
                step(connection)
            connection.execute(f"PRAGMA user_version = {reached}")
            connection.commit()
