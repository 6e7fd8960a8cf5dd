"""Refusing an export that the disk cannot hold, before any of it is written."""

import shutil
from pathlib import Path

from dflash_core.errors import InputError
from dflash_core.formatting import human_bytes


def require_room(path: Path, size_bytes: int) -> None:
    if size_bytes > (free := shutil.disk_usage(path.parent).free):
        raise InputError(f"The export needs {human_bytes(size_bytes)}, but only {human_bytes(free)} is free there.")
