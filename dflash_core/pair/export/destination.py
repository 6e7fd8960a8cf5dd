"""The folder that an export goes to: what it holds now, and the mark that tells our exports from anything else."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from dflash_core.checkpoint.files import LocalFiles
from dflash_core.checkpoint.listing import MASK_EMBEDDING_FILE, Checkpoint, read_json_file
from dflash_core.checkpoint.shards import INDEX_SUFFIX, entry_points, is_gguf_name, read_headers, why_no_weights
from dflash_core.checkpoint.stamps import size_and_mtime
from dflash_core.errors import InputError
from dflash_core.families.kind import Kind, kind_of, kind_of_config
from dflash_core.formatting import join_truncated
from dflash_core.pair.pair import Pair

WEIGHTS, GGUF_WEIGHTS, CONFIG = "model.safetensors", "model.gguf", "config.json"
MARK = ".dflash-lens-export"
SCRATCH_PREFIX = ".export-"


@dataclass(frozen=True)
class Mark:
    """The hidden file in an export that records how it was made."""

    drafter: str
    target: str
    format: str
    config: dict[str, Any]
    """In the authors' layout, whatever the format."""
    stamps: dict[str, list[int] | None]
    """Each file's size and time when it was written."""

    def write(self, folder: Path) -> None:
        (folder / MARK).write_text(json.dumps(asdict(self)), encoding="utf-8")


def read_mark(folder: Path) -> Mark | None:
    try:
        return Mark(**json.loads((folder / MARK).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


@dataclass(frozen=True)
class Destination:
    """The state of a folder at the time of inspection."""

    folder: Path
    names: list[str]
    """Every file and folder in it."""
    stamps: dict[str, list[int] | None]
    """Stamps of the files that an engine would load. An export replaces those, and leaves the others alone."""
    mark: Mark | None
    file: str | None = None
    """Set where one GGUF file was named. The rest of the folder then does not count."""

    @property
    def path(self) -> Path:
        return self.folder / (self.file or "")

    @property
    def is_our_export(self) -> bool:
        """True if DFlash Lens exported these files and they have not changed since."""
        return self.mark is not None and self.mark.stamps == self.stamps

    @property
    def consequence(self) -> str:
        files = join_truncated(list(self.stamps), 8)
        if self.file:
            return f"{self.path} already exists. Overwriting moves it to a folder beside it."
        if self.mark and self.is_our_export:
            return f"{self.folder} holds an earlier export of {self.mark.drafter}. Overwriting replaces its {files}."
        if self.stamps:
            return f"{self.folder} already holds {files}. Overwriting moves that to a folder beside it."
        return (
            f"{self.folder} already holds {join_truncated(self.names)}. Overwriting adds the export, and removes "
            "nothing."
        )


def loaded_stamps(folder: Path) -> dict[str, list[int] | None]:
    """Stamp the files that an engine would load from a folder."""
    return {
        name: size_and_mtime(folder / name)
        for name in sorted(LocalFiles(folder).sizes)
        if name in (CONFIG, MASK_EMBEDDING_FILE, GGUF_WEIGHTS) or name.lower().endswith((".safetensors", INDEX_SUFFIX))
    }


def inspect_destination(folder: Path, pair: Pair) -> Destination:
    """Raises InputError for a folder that must never be exported to, even with `overwrite`."""
    if folder.absolute() == Path(pair.target.checkpoint.location).absolute():  # A folder would hide a Hub id, too.
        raise InputError(f"{folder} names the target, which an export never replaces. Name another folder.")
    if is_gguf_name(folder.name) and not folder.is_dir():
        return _inspect_file(folder, pair)
    if not folder.exists():
        return Destination(folder, [], {}, None)
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder to export to.")
    files = LocalFiles(folder)
    if model := "the target" if _lies_in(pair.target.checkpoint, folder) else _other_model(files):
        raise InputError(f"{folder} holds {model}, which an export never replaces. Name another folder.")
    if _lies_in(pair.drafter.checkpoint, folder):
        raise InputError(f"{folder} is the drafter's own folder, which an export never changes. Name another.")
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith((SCRATCH_PREFIX, MARK)))
    return Destination(folder, names, loaded_stamps(folder), read_mark(folder))


def _inspect_file(path: Path, pair: Pair) -> Destination:
    if not os.path.lexists(path):
        return Destination(path.parent, [], {}, None, path.name)
    own = pair.drafter.checkpoint
    source = own.files.local_folder
    if source and any((source / name).resolve() == path.resolve() for name in own.weight_files):
        raise InputError(f"{path} is the drafter itself, which an export never changes. Name another file.")
    if (kind := _kind(LocalFiles(path.parent), path.name)) and not kind.is_drafter:
        raise InputError(f"{path} is not a drafter ({kind.label}), so an export never replaces it. Name another file.")
    return Destination(path.parent, [path.name], {path.name: size_and_mtime(path)}, None, path.name)


def _lies_in(checkpoint: Checkpoint, folder: Path) -> bool:
    """True if the checkpoint's weights are in the folder, directly or through a link."""
    source = checkpoint.files.local_folder
    homes = [source, *((source / name).resolve().parent for name in checkpoint.weight_files)] if source else []
    return bool(checkpoint.headers) and any(home.resolve() == folder.resolve() for home in homes)


def _other_model(files: LocalFiles) -> str | None:
    """Describe the model in the folder, if it is not a drafter. Files that cannot be read are ignored."""
    kinds = {_kind(files, entry) for entry in entry_points(files.sizes)}
    has_other_formats = bool(why_no_weights(files.sizes)) or (None in kinds and any(map(is_gguf_name, files.sizes)))
    if not kinds or None in kinds or has_other_formats:  # Then the config must say whose they are.
        with suppress(InputError):
            if config := read_json_file(files, CONFIG):
                kinds |= {kind_of_config(config.content)} - {Kind.UNKNOWN}
    kinds.discard(None)
    if Kind.TARGET in kinds:
        return "a language model"
    is_unknown = Kind.UNKNOWN in kinds or (not kinds and has_other_formats)
    return "a model that is not a known drafter" if is_unknown else None


def _kind(files: LocalFiles, entry: str) -> Kind | None:
    try:
        return kind_of(Checkpoint(entry, entry, files, read_headers(files, entry), None))
    except InputError:
        return None
