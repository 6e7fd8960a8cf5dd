"""Who may read the files that we write. A copy or a replacement is never more readable than its original."""

import os
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path

OWNER_ONLY = stat.S_IRUSR | stat.S_IWUSR


def restrict_to(path: Path, originals: Iterable[Path]) -> None:
    """Take away from the group and from others whatever any of `originals` denies them."""
    own = path.stat()
    mode = stat.S_IMODE(own.st_mode)
    for original in (each.stat() for each in originals):
        others = original.st_mode & stat.S_IRWXO
        # Members of another group were among the others for the original.
        group = original.st_mode & stat.S_IRWXG if original.st_gid == own.st_gid else others << 3
        mode &= ~(stat.S_IRWXG | stat.S_IRWXO) | group | others
    if mode != stat.S_IMODE(own.st_mode):
        path.chmod(mode)


def write_privately(path: Path, content: str | bytes) -> None:
    """Write a file whole, which no other user can read at any moment."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def others_can_read(path: Path) -> bool:
    """Whether the modes of the file and of all folders above it let in a group, or everyone."""
    real = path.resolve()
    can_enter = all(folder.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH) for folder in real.parents)
    return can_enter and bool(real.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH))
