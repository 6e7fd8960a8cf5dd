"""The folder that an export goes to: what it holds now, and what overwriting would do to that."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dflash_core.checkpoint.digest import present_digest
from dflash_core.checkpoint.file_names import entry_points, holds_weights, is_distributed, is_gguf_name, is_torch_name
from dflash_core.checkpoint.files import LocalFiles
from dflash_core.checkpoint.listing import Checkpoint, read_json_file
from dflash_core.checkpoint.shards import read_headers
from dflash_core.errors import InputError
from dflash_core.export.scratch import scratch_folders
from dflash_core.families.kind import Kind, kind_of, kind_of_config
from dflash_core.formatting import join_truncated
from dflash_core.pair.content import Presence, presence
from dflash_core.pair.export_mark import CONFIG, MARK, README, Mark, loaded_files, read_mark
from dflash_core.pair.pair import Pair
from dflash_core.store.file_stamp import FileStamp, file_stamp


@dataclass(frozen=True)
class Destination:
    """The state of a folder at the time of inspection."""

    folder: Path
    names: list[str]
    """Every file and folder in it."""
    stamps: dict[str, FileStamp | None]
    """Of the files that an export replaces."""
    mark: Mark | None
    file: str | None = None
    """Set where one GGUF file was named. The rest of the folder then does not count."""

    @property
    def path(self) -> Path:
        return self.folder / (self.file or "")

    def can_be_made_again(self, drafter: Checkpoint) -> bool:
        """True for an unchanged export of ours whose weights still exist: where they were, or as `drafter`."""
        if not (self.mark and self.mark.describes(self.folder)):
            return False
        digest = self.mark.drafter_sha256
        if present_digest(drafter) == digest:
            return True

        def digest_elsewhere(source: Checkpoint) -> str | None:
            return None if _lies_in(source, self.folder) else present_digest(source)

        return presence(self.mark.drafter, digest, digest_of=digest_elsewhere) is Presence.SAME

    def consequence(self, drafter: Checkpoint) -> str:
        """What exporting `drafter` here would do."""
        files = join_truncated(list(self.stamps), 8)
        if self.file:
            return f"{self.path} already exists. Overwriting moves it to a folder beside it."
        if self.mark and self.stamps:
            holds = f"{self.folder} holds an earlier export of {self.mark.drafter_name}."
            if self.can_be_made_again(drafter):
                return f"{holds} Overwriting replaces its {files}."
            return f"{holds} It may be the last copy of those weights, so overwriting moves it to a folder beside it."
        if self.stamps:
            return f"{self.folder} already holds {files}. Overwriting moves that to a folder beside it."
        return (
            f"{self.folder} already holds {join_truncated(self.names)}. Overwriting adds the export, and removes "
            "nothing."
        )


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
    ours = {*scratch_folders(folder), *([folder / MARK] if (mark := read_mark(folder)) else [])}
    names = sorted(path.name for path in folder.iterdir() if path not in ours)
    replaced = loaded_files(folder) + ([MARK] if MARK in names else [])
    if mark and README in mark.files and README in names:  # It is about the weights that are there.
        replaced.append(README)
    return Destination(folder, names, {name: file_stamp(folder / name) for name in replaced}, mark)


def _inspect_file(path: Path, pair: Pair) -> Destination:
    if not os.path.lexists(path):
        return Destination(path.parent, [], {}, None, path.name)
    if path.resolve() in real_weight_files(pair.drafter.checkpoint):
        raise InputError(f"{path} is the drafter itself, which an export never changes. Name another file.")
    if path.resolve() in real_weight_files(pair.target.checkpoint):
        raise InputError(f"{path} is the target, which an export never replaces. Name another file.")
    if (kind := _kind(LocalFiles(path.parent), path.name)) and not kind.is_drafter:
        raise InputError(f"{path} is not a drafter ({kind.label}), so an export never replaces it. Name another file.")
    return Destination(path.parent, [path.name], {path.name: file_stamp(path)}, None, path.name)


def real_weight_files(checkpoint: Checkpoint) -> list[Path]:
    """With links followed. Empty for a checkpoint on the Hub."""
    folder = checkpoint.files.local_folder
    return [(folder / name).resolve() for name in checkpoint.weight_files] if folder else []


def _lies_in(checkpoint: Checkpoint, folder: Path) -> bool:
    """True if the checkpoint's weights are in the folder, directly or through a link."""
    source = checkpoint.files.local_folder
    homes = [source, *(path.parent for path in real_weight_files(checkpoint))] if source else []
    return bool(checkpoint.headers) and any(home.resolve() == folder.resolve() for home in homes)


def _other_model(files: LocalFiles) -> str | None:
    """Describe the model in the folder, if it is not a drafter. Files that cannot be read are ignored."""
    kinds = {_kind(files, entry) for entry in entry_points(files.sizes) if not is_torch_name(entry)}
    has_torch_files = is_distributed(files.sizes) or any(
        holds_weights(name) for name in filter(is_torch_name, files.sizes)
    )
    has_other_formats = has_torch_files or (None in kinds and any(map(is_gguf_name, files.sizes)))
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
