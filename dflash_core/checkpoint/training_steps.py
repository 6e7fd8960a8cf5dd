"""The checkpoints in a trainer's folder, whole or not, found by their names alone."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from dflash_core.checkpoint.file_names import (
    DISTRIBUTED_SUFFIX,
    holds_weights,
    is_distributed,
    is_staging,
    is_torch_name,
    without_links,
)
from dflash_core.checkpoint.files import LocalFiles
from dflash_core.checkpoint.formats.registry import SUFFIXES
from dflash_core.checkpoint.listing import read_json_file
from dflash_core.checkpoint.sources.allowed_paths import is_allowed_path
from dflash_core.checkpoint.sources.local import SEARCH_DEPTH
from dflash_core.errors import InputError
from dflash_core.store.file_stamp import file_stamp

STATE_FILES = ("trainer_state.json", "training_state.json")
"""Where the Hugging Face Trainer and speculators record `global_step`."""
_LOG_FOLDERS = ("runs", "logs", "wandb", "tensorboard")
_WEIGHTS_OF_ANY_KIND = (*SUFFIXES, DISTRIBUTED_SUFFIX)


@dataclass(frozen=True)
class SavedStep:
    location: str
    step: int | None
    version: tuple[object, ...] = ()
    """Changes whenever one of its files does."""
    depth: int = SEARCH_DEPTH
    """How far below `location` its files lie."""
    is_step_stated: bool = False

    @property
    def is_unchanged(self) -> bool:
        """True if no file has changed since the checkpoint was listed."""
        return not self.location.startswith("/") or _version(Path(self.location), self.depth) == self.version


def step_in_name(name: str) -> int | None:
    """From checkpoint-500, epoch_1_step_500 or step500.safetensors."""
    numbers = re.findall(r"(?i)(?:step|checkpoint|ckpt|iter)s?[-_=]?(\d{1,18})", name)
    numbers = numbers or re.findall(r"(?:^|[-_/])(\d{1,18})(?:\.\w+|/model\.\w+)?$", name)
    return int(numbers[-1]) if numbers and not re.search(r"\d-of-\d|\.distcp$", name) else None


def saved_steps(folder: Path) -> list[SavedStep]:
    """Empty for a folder that is gone. A folder with no steps in it may be a checkpoint itself."""
    level, found = [folder], list[Path]()
    for _ in range(SEARCH_DEPTH):
        level = [
            child
            for parent in level
            for child in _children(parent)
            if child.is_dir() and child.name not in _LOG_FOLDERS
        ]
        if found := [child for child in level if step_in_name(child.name) is not None or _has_weights(child)]:
            break
    files = [child for child in _children(folder) if child.is_file() and _is_weights(child.name)]
    numbered = [file for file in files if step_in_name(file.name) is not None]
    others = [file for file in files if file not in numbered]
    has_own_model = any(holds_weights(file.name) and not is_torch_name(file.name) for file in others)
    is_own = has_own_model or (bool(others) and not found and not numbered)
    found = without_links(found + numbered)

    versions = {path: _version(path) for path in found} | ({folder: _version(folder, depth=1)} if is_own else {})
    stated = {path: _stated_step(path, version) for path, version in versions.items()}
    counts_epochs = any(path.name.isdecimal() and step not in (None, int(path.name)) for path, step in stated.items())
    return [
        SavedStep(
            str(path),
            _step(path, stated[path], counts_epochs, is_root=path == folder and bool(found)),
            version,
            1 if path == folder else SEARCH_DEPTH,
            stated[path] is not None,
        )
        for path, version in versions.items()
    ]


def _step(path: Path, stated: int | None, counts_epochs: bool, is_root: bool) -> int | None:
    if stated is not None or is_root or (counts_epochs and path.name.isdecimal()):
        return stated
    return step_in_name(path.name)


def _children(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(child for child in folder.iterdir() if not is_staging(child.name) and is_allowed_path(child))
    return []


def _is_weights(name: str) -> bool:
    return holds_weights(name) or is_distributed([name])


def _has_weights(folder: Path) -> bool:
    return any(_is_weights(child.name) for child in _children(folder))


def _version(path: Path, depth: int = SEARCH_DEPTH) -> tuple[object, ...]:
    """Logs are left out, since a trainer appends to them all the time."""
    if not path.is_dir():
        return (path.name, *(file_stamp(path) or ())) if path.name.endswith((".json", *_WEIGHTS_OF_ANY_KIND)) else ()
    return tuple(filter(None, (_version(child, depth - 1) for child in _children(path)))) if depth else ()


@lru_cache(4096)
def _stated_step(folder: Path, _version: object) -> int | None:
    """trainer_state.json grows with its log, so it is read again only after a change."""
    for name in STATE_FILES if folder.is_dir() else ():
        with suppress(InputError):
            if is_allowed_path(folder / name) and (file := read_json_file(LocalFiles(folder), name)):
                step = file.content.get("global_step")
                return step if type(step) is int else None
    return None


def single_step(location: str, name: str) -> SavedStep:
    """For a file, an upload or a Hub id."""
    return SavedStep(location, step_in_name(name), _version(Path(location)) if location.startswith("/") else ())
