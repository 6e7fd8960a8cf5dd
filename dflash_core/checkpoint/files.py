"""Where a checkpoint's files are: the interface, and a folder on this machine."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Protocol

from dflash_core.errors import InputError

Progress = Callable[[str, float | None], None]
"""Called with a description of the current stage, and the fraction of it that is done, if known."""


def no_progress(stage: str, fraction: float | None) -> None:
    """A Progress that shows nothing."""


class Files(Protocol):
    local_folder: Path | None = None
    """Where the files already are on this machine, if they are."""
    revision: str | None = None
    """The commit, for files that have one."""

    @property
    def sizes(self) -> Mapping[str, int]:
        """The size of each file, by name."""

    def stated_digest(self, name: str) -> str | None:
        """A file's SHA-256, where its source gives that without the file."""
        return None

    def read(self, name: str, start: int, length: int) -> bytes: ...

    def unavailable(self, names: list[str]) -> str | None:
        """The reason why `fetch` would fail for these files, or None."""

    def fetch(self, names: list[str], progress: Progress) -> Path:
        """A local folder that holds these files."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn an OSError about `path` into an InputError that names it."""
    try:
        yield
    except PermissionError:
        raise InputError(f"{path} cannot be read: permission denied for the user who runs DFlash Lens.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


class LocalFiles(Files):
    local_folder: Path

    def __init__(self, folder: Path) -> None:
        self.folder = self.local_folder = folder

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        """A link that leads nowhere is listed too, so that reading it can say so."""
        with reading(self.folder), os.scandir(self.folder) as entries:
            return {
                entry.name: entry.stat(follow_symlinks=entry.is_file()).st_size
                for entry in entries
                if entry.is_file() or (entry.is_symlink() and not Path(entry).exists())
            }

    def read(self, name: str, start: int, length: int) -> bytes:
        path = self.folder / name
        if path.is_symlink() and not path.exists():
            raise InputError(f"{path} is a link to {path.readlink()}, which does not exist. Download the file again.")
        with reading(path), path.open("rb") as file:
            file.seek(start)
            return file.read(length)

    def unavailable(self, names: list[str]) -> str | None:
        return None

    def fetch(self, names: list[str], progress: Progress) -> Path:
        return self.folder
