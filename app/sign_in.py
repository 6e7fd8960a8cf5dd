"""The dashboard's token, and getting it to its owner without showing it to other users of the machine."""

import os
import re
import secrets
import sys
from contextlib import suppress
from html import escape
from pathlib import Path

from filelock import FileLock

from dflash_core.errors import InputError
from dflash_core.file_modes import others_can_read, write_privately
from dflash_core.settings import variable
from dflash_core.store.home import data_folder

TOKEN_VARIABLE = variable("token")
MIN_TOKEN_LENGTH = 12


def token_file() -> Path:
    return data_folder() / "token"


def kept_token() -> str:
    """Made once for a data folder, so that bookmarks and open tabs outlive a restart."""
    path = token_file()
    try:
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                write_privately(path, secrets.token_urlsafe(24) + "\n")
        return checked_token(path.read_text(errors="replace").strip(), f"The token in {path}")
    except OSError as error:
        raise InputError(f"The token cannot be kept in {path}: {error.strerror}. Set {TOKEN_VARIABLE}.") from None


def checked_token(token: str, source: str) -> str:
    if not re.fullmatch(rf"[\w.~-]{{{MIN_TOKEN_LENGTH},}}", token, re.ASCII):
        raise InputError(f"{source} must have at least {MIN_TOKEN_LENGTH} letters, digits, dots or dashes.")
    return token


def is_output_a_shared_log() -> bool:
    """True if standard error goes to the system's journal, or to a file that other users can read."""
    with suppress(OSError, ValueError):
        descriptor = sys.stderr.fileno()
        stream, path = os.fstat(descriptor), Path(f"/proc/self/fd/{descriptor}")
        is_journal = os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
        return is_journal or (path.is_file() and others_can_read(path))
    return False


def redirecting_page(link: str, port: int) -> Path:
    """A private file that sends a browser on to `link`. Every user can see a browser's command line."""
    path, address = data_folder() / f"open-{port}.html", escape(link)
    write_privately(path, f'<meta http-equiv="refresh" content="0;url={address}"><a href="{address}">DFlash Lens</a>\n')
    return path
