"""What a browser tab has typed and chosen, saved so that it survives a reload. A file's name is its content's hash."""

import hashlib
import re
import time
from contextlib import suppress

from dflash_core.errors import InputError
from dflash_core.file_modes import write_privately
from dflash_core.store.home import data_folder

EXPIRY_S = 30 * 24 * 3600
_NAME = re.compile(r"[0-9a-f]{16}")


def keep_tab_state(data: bytes) -> str | None:
    """Returns its name, or None on a full disk, which must not stop the pages."""
    with suppress(OSError, InputError):
        path = data_folder("drafts") / _name_of(data)
        if not path.exists():
            write_privately(path, data)
        path.touch()
        return path.name
    return None


def load_tab_state(name: str) -> bytes | None:
    with suppress(OSError, InputError):
        if _NAME.fullmatch(name):
            return (data_folder("drafts") / name).read_bytes()
    return None


def expire_tab_states() -> None:
    """Only a file whose name is its content's hash is ours to delete."""
    for path in data_folder("drafts").iterdir():
        with suppress(OSError):
            is_old = time.time() - path.stat().st_mtime > EXPIRY_S
            if is_old and _NAME.fullmatch(path.name) and path.name == _name_of(path.read_bytes()):
                path.unlink()


def _name_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
