"""Uploads on disk: finding, extending and deleting them. Their bytes arrive through `receiving.py`.

In the data folder:

    uploads/ID/manifest.json    what the browser declared
    uploads/ID/parts/N.head     the start of weights file N, enough to read its header
    uploads/ID/parts/N.part     file N so far
    uploads/ID/files/NAME       whole files; equal ones are hard links
    uploads/ID.same             the id of the identical upload that took this one's place
"""

import errno
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from filelock import FileLock

from dflash_core.errors import InputError
from dflash_core.store.digests import file_digest, remember_digest
from dflash_core.store.home import data_folder

SCHEME = "upload:"


@dataclass(frozen=True)
class UploadedFile:
    name: str
    size_bytes: int
    fingerprint: str
    """The browser's hint that it has seen this file before. Only chunk checksums are trusted."""
    is_weights: bool


@dataclass(frozen=True)
class Upload:
    id: str
    name: str
    files: tuple[UploadedFile, ...]

    @property
    def location(self) -> str:
        return SCHEME + self.id

    @property
    def folder(self) -> Path:
        return data_folder("uploads") / self.id

    @property
    def weights(self) -> list[int]:
        return [number for number, file in enumerate(self.files) if file.is_weights]

    @property
    def is_whole(self) -> bool:
        return all(self.whole(number).exists() for number in range(len(self.files)))

    def whole(self, number: int) -> Path:
        return self.folder / "files" / self.files[number].name

    def part(self, number: int) -> Path:
        return self.folder / "parts" / f"{number}.part"

    def head(self, number: int) -> Path:
        return self.part(number).with_suffix(".head")

    def received_bytes(self, number: int) -> int:
        return next((path.stat().st_size for path in (self.part(number), self.whole(number)) if path.exists()), 0)


def load_upload(upload_id: str) -> Upload:
    manifest, is_id = data_folder("uploads") / upload_id / "manifest.json", re.fullmatch(r"[0-9a-f]{16}", upload_id)
    if is_id and (pointer := _pointer(upload_id)).exists():
        return load_upload(pointer.read_text())
    if not is_id or not manifest.exists():
        raise InputError("That upload is not in the library. It may have been deleted.")
    declared = json.loads(manifest.read_text())
    return Upload(upload_id, declared["name"], tuple(UploadedFile(**file) for file in declared["files"]))


def upload_at(location: str) -> Upload:
    return load_upload(location.removeprefix(SCHEME).partition("/")[0])


def _pointer(upload_id: str) -> Path:
    return data_folder("uploads") / f"{upload_id}.same"


def all_uploads() -> list[Upload]:
    found = {}
    for manifest in data_folder("uploads").glob("*/manifest.json"):
        with suppress(InputError, FileNotFoundError):  # It was deleted just now.
            upload = load_upload(manifest.parent.name)
            found[upload.id] = upload
    return list(found.values())


@contextmanager
def writing(lock: Path) -> Iterator[None]:
    try:
        with FileLock(lock):
            yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise InputError(
                "The server's disk is full. Free some space, then resume: what has arrived is kept."
            ) from None
        raise InputError(f"The upload cannot be written: {error.strerror}.") from None


def lock_file(upload: Upload | None = None) -> Path:
    return upload.folder / "lock" if upload else data_folder("uploads") / "lock"


def write_manifest(upload: Upload) -> None:
    temporary = upload.folder / "manifest.new"
    temporary.write_text(json.dumps({"name": upload.name, "files": [asdict(file) for file in upload.files]}))
    temporary.replace(upload.folder / "manifest.json")


def delete_upload(upload: Upload, successor: Upload | None = None) -> None:
    """Delete its files. If there is a `successor`, the upload's location opens that from now on."""
    with writing(lock_file()):
        if successor:
            (temporary := upload.folder / "same.new").write_text(successor.id)
            temporary.replace(_pointer(upload.id))
        (upload.folder / "manifest.json").unlink(missing_ok=True)
        shutil.rmtree(upload.folder, ignore_errors=True)


def add_files(upload: Upload, files: Mapping[str, Path]) -> None:
    """Add small, complete files, under names that the upload does not have yet."""
    with writing(lock_file(upload)):
        for name, path in files.items():
            shutil.copyfile(path, upload.folder / "files" / name)
        added = [UploadedFile(name, path.stat().st_size, "", is_weights=False) for name, path in files.items()]
        write_manifest(replace(upload, files=(*load_upload(upload.id).files, *added)))


def share_equal_files(upload: Upload) -> Upload | None:
    """Hard-link a finished upload's weights to identical files of other uploads, to save space.

    Returns another upload with the same name and files, if there is one.
    """
    sizes, twin = {file.size_bytes for file in upload.files}, None

    def digests(each: Upload) -> dict[str, str | None]:
        return {
            file.name: file_digest(each.whole(number)) if file.size_bytes in sizes else None
            for number, file in enumerate(each.files)
        }

    with writing(lock_file()):
        own = digests(upload)
        for other in (other for other in all_uploads() if other.id != upload.id and other.is_whole):
            theirs = digests(other)
            twin = other if (other.name, theirs) == (upload.name, own) else twin
            homes = {digest: other.folder / "files" / name for name, digest in theirs.items()}
            for number in upload.weights:
                if (digest := own[upload.files[number].name]) and digest in homes:
                    with suppress(OSError):  # A file system without links keeps both.
                        upload.part(number).hardlink_to(homes[digest])
                        upload.part(number).replace(upload.whole(number))
                        upload.part(number).unlink(missing_ok=True)  # Renaming a link over its own file leaves it.
                        remember_digest(upload.whole(number), digest)
    return twin
