"""The library: every upload, and the paths and Hub ids that were opened."""

import time
from dataclasses import dataclass

from dflash_core.errors import InputError
from dflash_core.store import uploads
from dflash_core.store.database import database


@dataclass(frozen=True)
class Entry:
    location: str
    created: float
    name: str
    note: str
    kind: str
    size_bytes: int

    @property
    def is_upload(self) -> bool:
        return self.location.startswith(uploads.SCHEME)


def remember(location: str, name: str, kind: str, size_bytes: int) -> None:
    """Add or update an entry, keeping any name or note that the user gave."""
    with database() as db:
        db.execute(
            "INSERT INTO library (location, created, name, kind, size_bytes) VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET kind = excluded.kind, size_bytes = excluded.size_bytes",
            (location, time.time(), name, kind, size_bytes),
        )


def library() -> list[Entry]:
    """Newest first."""
    with database() as db:
        return [Entry(**row) for row in db.execute("SELECT * FROM library ORDER BY created DESC")]


def find_entry(location: str) -> Entry | None:
    with database() as db:
        row = db.execute("SELECT * FROM library WHERE location = ?", (location,)).fetchone()
    return Entry(**row) if row else None


def describe(location: str, name: str, note: str) -> None:
    if not name.strip():
        raise InputError("A name cannot be empty.")
    with database() as db:
        db.execute("UPDATE library SET name = ?, note = ? WHERE location = ?", (name.strip(), note.strip(), location))


def merge(upload: uploads.Upload, into: uploads.Upload) -> None:
    """Replace `upload` by `into`, which has all of its files. Both locations then open `into`."""
    uploads.delete_upload(upload, successor=into)
    forget(upload.location)


def forget(location: str) -> None:
    with database() as db:
        db.execute("DELETE FROM library WHERE location = ?", (location,))
