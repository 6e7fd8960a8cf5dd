"""SHA-256 of large files, computed once for each version of a file. Where the store fails, it is computed again."""

import errno
import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from dflash_core.errors import InputError, RunError
from dflash_core.store.database import database
from dflash_core.store.file_stamp import file_stamp
from dflash_core.store.home import named_data_folder

READ_BYTES = 4 * 2**20
CLOCK_TICK_S = 0.011
"""Two writes within one tick of the kernel's clock can get the same times."""

Version = tuple[str, int, int, str]
"""A file's real path, its size, its mtime, and the rest of its stamp."""
Ranges = list[tuple[int, int]]
"""Parts of a file, each a start and a length."""


def known_digest(path: Path, ranges: Ranges | None = None) -> str | None:
    with suppress(InputError), database() as db:
        query = "SELECT sha256 FROM digests WHERE path = ? AND size_bytes = ? AND modified_ns = ? AND changed = ?"
        row = db.execute(query, _version(path, ranges)).fetchone()
        return row[0] if row else None
    return None


def remember_digest(path: Path, sha256: str) -> None:
    _remember(_version(path), sha256)


def file_digest(
    path: Path, progress: Callable[[float], None] = lambda _fraction: None, ranges: Ranges | None = None
) -> str:
    if known := known_digest(path, ranges):
        return known
    digest, version = hashlib.sha256(), _version(path, ranges)
    if abs(time.time() - path.stat().st_ctime) < CLOCK_TICK_S:
        time.sleep(CLOCK_TICK_S)
    parts = ranges or [(0, version[1])]
    done, total = 0, sum(length for _, length in parts)
    with path.open("rb") as file:
        for start, length in parts:
            file.seek(start)
            while piece := file.read(min(READ_BYTES, start + length - file.tell())):
                digest.update(piece)
                progress((done := done + len(piece)) / total)
    if _version(path, ranges) != version:
        raise RunError(f"{path} was rewritten while it was being hashed. Start again once it is saved whole.")
    _remember(version, digest.hexdigest())
    return digest.hexdigest()


def _remember(version: Version, sha256: str) -> None:
    with suppress(InputError), database() as db:
        columns = "path, size_bytes, modified_ns, changed, sha256"
        db.execute(f"INSERT OR REPLACE INTO digests ({columns}) VALUES (?, ?, ?, ?, ?)", (*version, sha256))


def _version(path: Path, ranges: Ranges | None = None) -> Version:
    real = path.resolve()
    if (stamp := file_stamp(real)) is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    # An upload is never written to again. Its ctime still moves, when an equal upload is linked to it.
    is_upload = real.is_relative_to(named_data_folder().joinpath("uploads").resolve())
    changed = "" if is_upload else f"{stamp.changed_ns} {stamp.inode}"
    parts = f"#{hashlib.sha256(repr(ranges).encode()).hexdigest()[:16]}" if ranges else ""
    return f"{real}{parts}", stamp.size_bytes, stamp.modified_ns, changed
