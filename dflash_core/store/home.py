"""Where the data folder is."""

import os
from pathlib import Path

from platformdirs import user_data_path

from dflash_core.errors import InputError

HOME_VARIABLE = "DFLASH_LENS_HOME"


def data_folder(*parts: str) -> Path:
    """The data folder, or a folder in it, created if need be."""
    named = os.environ.get(HOME_VARIABLE)
    folder = (Path(named).expanduser().absolute() if named else user_data_path("dflash-lens")).joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"The data folder {folder} cannot be created: {error.strerror}. Set {HOME_VARIABLE} to a writable folder."
        ) from None
    return folder
