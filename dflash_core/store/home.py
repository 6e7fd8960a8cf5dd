"""Where the data folder is. It holds prompts, answers and uploads, so only its owner may enter it."""

import stat
from pathlib import Path

from platformdirs import user_data_path

from dflash_core.errors import InputError
from dflash_core.settings import named_home, variable

HOME_VARIABLE = variable("home")
EXPORTS = "exports"
"""The one folder in it that users' own output may go to."""
OTHERS = stat.S_IRWXG | stat.S_IRWXO


def named_data_folder() -> Path:
    """The data folder's path. It need not exist."""
    named = named_home()
    return named.expanduser().absolute() if named else user_data_path("dflash-lens")


def data_folder(*parts: str) -> Path:
    """The data folder, or a folder in it, created if need be and closed to other users."""
    folder = _private(named_data_folder())
    for part in parts:  # Each may be a link to another disk, where the data folder's mode protects nothing.
        folder = _private(folder / part)
    return folder


def _private(folder: Path) -> Path:
    advice = f"Set {HOME_VARIABLE} to a writable folder of your own."
    try:
        folder.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The data folder {folder} cannot be created: {error.strerror}. {advice}") from None
    mode = stat.S_IMODE(folder.stat().st_mode)
    if mode & stat.S_ISVTX:
        raise InputError(f"The data folder cannot be {folder}, which all users share. {advice}")
    try:
        if mode & OTHERS:
            folder.chmod(mode & ~OTHERS)
    except OSError as error:
        raise InputError(
            f"The data folder {folder} cannot be closed to other users: {error.strerror}. {advice}"
        ) from None
    return folder
