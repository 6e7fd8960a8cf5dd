"""The files that a browser offers, sorted into checkpoints. Each becomes an upload of its own."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from pydantic import BaseModel, Field

from dflash_core.checkpoint.file_names import (
    INDEX_SUFFIX,
    entry_points,
    gguf_entry_points,
    holds_weights,
    is_gguf_name,
    is_torch_name,
    is_training_step,
    natural_order,
    shard_family,
    weight_files_among,
)
from dflash_core.checkpoint.listing import MASK_EMBEDDING_FILE, MODELOPT_STATE, SIDE_SUFFIXES
from dflash_core.checkpoint.shards import refuse_distributed
from dflash_core.errors import InputError
from dflash_core.formatting import human_bytes, join_truncated
from dflash_core.parsing.jsonfile import MAX_JSON_BYTES
from dflash_core.store.uploads import UploadedFile

MAX_NAME_LENGTH = 120
MAX_CHECKPOINTS = 500


class Offer(BaseModel):
    path: str = Field(min_length=1, max_length=4096)
    size: int = Field(ge=0, lt=2**53)
    fingerprint: str = Field(max_length=200)
    tensors: list[str] = []
    """A sample of its tensors' names, which tells shards of one checkpoint from several checkpoints."""


@dataclass(frozen=True)
class Offered:
    """One checkpoint."""

    name: str
    files: dict[int, UploadedFile]
    """Keyed by the file's index in the browser's list."""

    @property
    def has_headers(self) -> bool:
        """A torch file is listed from its end, so it has to arrive whole first."""
        return not any(file.is_weights and is_torch_name(file.name) for file in self.files.values())


def checkpoints_in(offers: Sequence[Offer]) -> tuple[list[Offered], list[str]]:
    """Return the checkpoints, with the one to open last, and the folders with weights that were skipped.

    Python files are never accepted.
    """
    folders: dict[PurePosixPath, dict[int, str]] = defaultdict(dict)
    for place, offer in enumerate(offers):
        path = PurePosixPath(offer.path.replace("\\", "/"))
        folders[path.parent][place] = path.name
    holders = [folder for folder, names in folders.items() if any(map(holds_weights, names.values()))]
    if not holders:
        refuse_distributed(None, (name for names in folders.values() for name in names.values()))
    ordered = sorted(holders or folders, key=lambda folder: (-len(folder.parts), natural_order(str(folder))))
    # Inside a model's own folder, only a trainer's steps are checkpoints of their own.
    left_out = [f for f in holders if not set(holders).isdisjoint(f.parents) and not is_training_step(f.name)]
    taken = [folder for folder in ordered if folder not in left_out] if holders else ordered[-1:]
    found = [each for folder in taken for each in _in_folder(folder, folders[folder], offers)]
    if len(found) > MAX_CHECKPOINTS:
        raise InputError(f"These are {len(found):,} checkpoints; the limit is {MAX_CHECKPOINTS} at a time.")
    return found, [_printable(str(folder)) for folder in left_out]


def _in_folder(folder: PurePosixPath, names: dict[int, str], offers: Sequence[Offer]) -> list[Offered]:
    files = _wanted_files(names, offers)
    small = {place: file for place, file in files.items() if not file.is_weights}
    ggufs = {place: file.name for place, file in files.items() if is_gguf_name(file.name)}
    others = {place: file for place, file in files.items() if place not in ggufs}
    groups = [
        [place for place, name in ggufs.items() if shard_family(name) == shard_family(entry)]
        for entry in gguf_entry_points(ggufs.values()) or ggufs.values()
    ]
    if not ggufs or others != small:
        groups += [[*small, *group] for group in _weights_by_checkpoint(others, offers)]
    found = []
    for group in groups:
        own = {place: files[place] for place in sorted(group)}
        own_names = [file.name for file in own.values()]
        entry = (entry_points(own_names) or own_names)[-1]
        parts = folder.parts[-2:] if folder.parts and len(groups) == 1 and not ggufs else (*folder.parts[-1:], entry)
        found.append(Offered(_printable("/".join(parts)), own))
    return found


def _wanted_files(names: dict[int, str], offers: Sequence[Offer]) -> dict[int, UploadedFile]:
    safe = {place: _safe_name(name) for place, name in names.items()}
    files, weights = {}, weight_files_among(names.values())
    for place, name in safe.items():
        size_bytes = offers[place].size
        is_text = name.lower().endswith(SIDE_SUFFIXES) and not name.endswith(".py")
        is_small = is_text or name in (MASK_EMBEDDING_FILE, MODELOPT_STATE)
        if is_small and size_bytes > MAX_JSON_BYTES and len(safe) == 1:
            raise InputError(f"{name} is {human_bytes(size_bytes)}; a config may have {human_bytes(MAX_JSON_BYTES)}.")
        if len(safe) == 1 or (size_bytes <= MAX_JSON_BYTES if is_small else names[place] in weights):
            files[place] = UploadedFile(name, size_bytes, offers[place].fingerprint, is_weights=not is_small)
    if not files:
        raise InputError(
            f"None of these is a safetensors, GGUF or torch file, or a config: {join_truncated(list(safe.values()))}."
        )
    if len({file.name.lower() for file in files.values()}) < len(files):
        raise InputError("Two of these files have the same name. Upload them one at a time, or in their folders.")
    return files


def _weights_by_checkpoint(files: dict[int, UploadedFile], offers: Sequence[Offer]) -> list[list[int]]:
    """Group files into checkpoints: by an index, by shard numbers, or because no tensor name occurs twice."""
    weights = {file.name: place for place, file in files.items() if file.is_weights}
    entries = entry_points(file.name for file in files.values())
    tensors = [name for place in weights.values() for name in offers[place].tensors]
    are_parts = all(offers[place].tensors for place in weights.values()) and len(set(tensors)) == len(tensors)
    if len(entries) < 2 or entries[-1].endswith(INDEX_SUFFIX) or are_parts:
        return [list(weights.values())]
    return [[weights[name] for name in weights if shard_family(name) == shard_family(entry)] for entry in entries]


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()[:MAX_NAME_LENGTH]


def _safe_name(name: str) -> str:
    """A file name without separators or unusual characters, so that it cannot leave the upload's folder."""
    return re.sub(r"^[. ]|[^\w .()+,=@-]", "_", name.encode()[-MAX_NAME_LENGTH:].decode(errors="ignore")) or "_"
