"""Uploaded checkpoints, which can be read before their weights have arrived."""

from collections.abc import Mapping
from pathlib import Path

from dflash_core.checkpoint.assemble import assemble
from dflash_core.checkpoint.files import Files, LocalFiles, Progress
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.errors import InputError
from dflash_core.store.library import find_entry
from dflash_core.store.uploads import Upload, load_upload


class UploadFiles(Files):
    local_folder: Path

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
    """`file` picks one of several checkpoints in one upload, as format 1 of the data folder could hold them."""
    upload = load_upload(upload_id)
    files, entry = UploadFiles(upload), find_entry(upload.location)
    if file in files.sizes:
        return assemble(files, f"{upload.location}/{file}", str(file), file)
    names = [upload.files[number].name for number in upload.weights] or list(files.sizes)
    only_file = names[0] if len(names) == 1 else None
    return assemble(files, upload.location, entry.name if entry else upload.name, only_file)
