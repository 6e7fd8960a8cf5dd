"""Telling, without reading a file, that it may have changed."""

from pathlib import Path
from typing import NamedTuple


class FileStamp(NamedTuple):
    size_bytes: int
    modified_ns: int
    changed_ns: int
    """The ctime. `cp -p` and `rsync -t` can keep the size and the mtime, but no program can set this one."""
    inode: int


def file_stamp(path: Path) -> FileStamp | None:
    """None for a file that is not there."""
    try:
        stat = path.stat()
    except OSError:
        return None
    return FileStamp(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
