"""SHA-256 of large files, computed once for each version of a file."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from dflash_core.errors import RunError
from dflash_core.store.database import database

READ_BYTES = 4 * 2**20


def known_digest(path: Path) -> str | None:
    with database() as db:
        query = "SELECT sha256 FROM digests WHERE path = ? AND size_bytes = ? AND modified_ns = ?"
        row = db.execute(query, _version(path)).fetchone()
    return row[0] if row else None


def remember_digest(path: Path, sha256: str) -> None:
    _remember(_version(path), sha256)


def file_digest(path: Path, progress: Callable[[float], None] = lambda _fraction: None) -> str:
    if known := known_digest(path):
        return known
    digest, version = hashlib.sha256(), _version(path)
    with path.open("rb") as file:
        while piece := file.read(READ_BYTES):
            digest.update(piece)
            progress(min(1.0, file.tell() / max(1, version[1])))
    if _version(path) != version:
        raise RunError(f"{path} was rewritten while it was being hashed. Start again once it is saved whole.")
    _remember(version, digest.hexdigest())
    return digest.hexdigest()


def _remember(version: tuple[str, int, int], sha256: str) -> None:
    with database() as db:
        db.execute("INSERT OR REPLACE INTO digests VALUES (?, ?, ?, ?)", (*version, sha256))


def _version(path: Path) -> tuple[str, int, int]:
    stat = path.stat()
    return str(path.resolve()), stat.st_size, stat.st_mtime_ns
