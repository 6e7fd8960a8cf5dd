"""What a browser tab has typed and chosen, saved so that it survives a reload. A file's name is its content's hash."""

import hashlib
import re
import secrets
import time
from contextlib import suppress

from dflash_core.errors import InputError
from dflash_core.store.home import data_folder

EXPIRY_S = 30 * 24 * 3600


def keep_tab_state(data: bytes) -> str | None:
    """Returns its name, or None on a full disk, which must not stop the pages."""
    name = hashlib.sha256(data).hexdigest()[:16]
    with suppress(OSError, InputError):
        path = data_folder("drafts") / name
        if not path.exists():
            (part := path.with_suffix(f".{secrets.token_hex(4)}")).write_bytes(data)
            part.replace(path)
        path.touch()
        return name
    return None


def load_tab_state(name: str) -> bytes | None:
    with suppress(OSError, InputError):
        if re.fullmatch(r"[0-9a-f]{16}", name):
            return (data_folder("drafts") / name).read_bytes()
    return None


def expire_tab_states() -> None:
    with suppress(OSError, InputError):
        for path in data_folder("drafts").iterdir():
            if time.time() - path.stat().st_mtime > EXPIRY_S:
                path.unlink()
