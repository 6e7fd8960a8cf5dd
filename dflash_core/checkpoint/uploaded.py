"""Uploaded checkpoints: which of the chosen files to take, and reading them before their weights have arrived."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from dflash_core.checkpoint.assemble import assemble
from dflash_core.checkpoint.files import LocalFiles, Progress
from dflash_core.checkpoint.jsonfile import MAX_JSON_BYTES
from dflash_core.checkpoint.listing import MASK_EMBEDDING_FILE, SIDE_SUFFIXES, Checkpoint
from dflash_core.checkpoint.shards import entry_points, holds_weights, natural_order, why_no_weights
from dflash_core.errors import InputError
from dflash_core.store.library import find_entry
from dflash_core.store.uploads import Upload, UploadedFile, load_upload
from dflash_core.units import human_bytes, some

MAX_NAME_LENGTH = 120


def choose_files(offered: Sequence[tuple[str, int, str]]) -> tuple[str, dict[int, UploadedFile]]:
    """From (path, size, fingerprint), a name for the upload and the files that make one checkpoint, by their place.

    Of several folders the shallowest with weights is taken, and of those the last by name. Code is never taken.
    """
    paths = [PurePosixPath(path.replace("\\", "/")) for path, _, _ in offered]
    holders = {path.parent for path in paths if holds_weights(path.name)} or {path.parent for path in paths}
    folder = max(holders, key=lambda parent: (-len(parent.parts), natural_order(str(parent))))
    inside = {place: _safe_name(path.name) for place, path in enumerate(paths) if path.parent == folder}
    if len(inside) > 1 and not entry_points(inside.values()) and (cause := why_no_weights(inside.values())):
        raise InputError(cause)
    chosen = {}
    for place, name in inside.items():
        _, size_bytes, fingerprint = offered[place]
        is_small = (name.lower().endswith(SIDE_SUFFIXES) and not name.endswith(".py")) or name == MASK_EMBEDDING_FILE
        if is_small and size_bytes > MAX_JSON_BYTES and len(inside) == 1:
            raise InputError(f"{name} is {human_bytes(size_bytes)}; a config may have {human_bytes(MAX_JSON_BYTES)}.")
        if len(inside) == 1 or (size_bytes <= MAX_JSON_BYTES if is_small else holds_weights(paths[place].name)):
            chosen[place] = UploadedFile(name, size_bytes, fingerprint, is_weights=not is_small)
    names = [file.name for file in chosen.values()]
    if not chosen:
        raise InputError(f"None of these is a safetensors file or a config: {some(list(inside.values()))}.")
    if len({name.lower() for name in names}) < len(names):
        raise InputError("Two of these files have the same name. Upload one checkpoint at a time.")
    label = "/".join(folder.parts[-2:]) or (entry_points(names) or names)[-1]
    return label.encode(errors="replace").decode()[:MAX_NAME_LENGTH], chosen


def _safe_name(name: str) -> str:
    """Only a plain name, inside a folder of the server's choosing."""
    return re.sub(r"^[. ]|[^\w .()+,=@-]", "_", name.encode()[-MAX_NAME_LENGTH:].decode(errors="ignore")) or "_"


class UploadFiles:
    def __init__(self, upload: Upload) -> None:
        self.upload, self.local_folder = upload, upload.folder / "files"
        self._numbers = {file.name: number for number, file in enumerate(upload.files)}

    @property
    def sizes(self) -> Mapping[str, int]:
        return {file.name: file.size_bytes for file in self.upload.files}

    def read(self, name: str, start: int, length: int) -> bytes:
        number = self._numbers[name]
        path = next((p for p in (self.upload.whole(number), self.upload.head(number)) if p.exists()), None)
        if path is None:
            raise InputError(f"{name} has not arrived. Choose the files again.")
        return LocalFiles(path.parent).read(path.name, start, length)

    def unavailable(self, names: list[str]) -> str | None:
        if self.upload.is_whole:
            return None
        return f"Only the headers of {self.upload.name} are here. Upload its weights on the Models page to run it."

    def fetch(self, names: list[str], progress: Progress) -> Path:
        return self.local_folder


def open_upload(upload_id: str, file: str | None = None) -> Checkpoint:
    """`file` picks one of several checkpoints that were uploaded together."""
    upload = load_upload(upload_id)
    files, entry = UploadFiles(upload), find_entry(upload.location)
    if file in files.sizes:
        return assemble(files, f"{upload.location}/{file}", str(file), file)
    only_file = upload.files[0].name if len(upload.files) == 1 else None
    return assemble(files, upload.location, entry.name if entry else upload.name, only_file)
