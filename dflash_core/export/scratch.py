"""The folder that an export is written in before it takes its place, and what a killed export leaves of one.

A name proves nothing: a user's folder may have any. Ours holds a claim, a file with the folder's own name and inode,
which is locked for as long as its export lives.
"""

import fcntl
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dflash_core.errors import InputError
from dflash_core.formatting import human_bytes

PREFIX, CLAIM = ".export-", "claim"


def scratch_folders(folder: Path) -> list[Path]:
    """Those in `folder` that are shown to be ours."""
    found = []
    for path in folder.glob(f"{PREFIX}*/"):
        with suppress(OSError):
            if not path.is_symlink() and (path / CLAIM).read_bytes() == _claim_of(path):
                found.append(path)
    return found


def _claim_of(scratch: Path) -> bytes:
    return f"A DFlash Lens export is being written in {scratch.name}, inode {scratch.stat().st_ino}.\n".encode()


@contextmanager
def scratch_in(folder: Path, sources: Collection[Path]) -> Iterator[Path]:
    """A private, empty folder in `folder`. What killed exports left there goes, unless it holds one of `sources`."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=PREFIX) as name, Path(name, CLAIM).open("wb", 0) as claim:
        fcntl.flock(claim, fcntl.LOCK_EX)
        claim.write(_claim_of(own := Path(name)))
        for other in scratch_folders(folder):
            if other != own and not any(path.resolve().is_relative_to(other.resolve()) for path in sources):
                _remove_unless_locked(other)
        (own / "new").mkdir()
        yield own / "new"


def _remove_unless_locked(scratch: Path) -> None:
    with suppress(FileNotFoundError), (scratch / CLAIM).open("r+b") as claim:
        try:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another export is being written to {scratch.parent}. Wait until it ends.") from None
        shutil.rmtree(scratch, ignore_errors=True)


def require_room(path: Path, size_bytes: int) -> None:
    if size_bytes > (free := shutil.disk_usage(path.parent).free):
        raise InputError(f"The export needs {human_bytes(size_bytes)}, but only {human_bytes(free)} is free there.")
