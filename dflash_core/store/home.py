"""Where the data folder is."""

from pathlib import Path

from platformdirs import user_data_path

from dflash_core.errors import InputError
from dflash_core.settings import current_settings, variable

HOME_VARIABLE = variable("home")


def data_folder(*parts: str) -> Path:
    """The data folder, or a folder in it, created if need be."""
    named = current_settings().home
    folder = (named.expanduser().absolute() if named else user_data_path("dflash-lens")).joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"The data folder {folder} cannot be created: {error.strerror}. Set {HOME_VARIABLE} to a writable folder."
        ) from None
    return folder
