"""Uploads on disk. A file is written in numbered chunks, and appears under its name only once it is verified whole.

    uploads/ID/manifest.json    what the browser declared
    uploads/ID/parts/N.head     the start of weights file N, enough to read its header
    uploads/ID/parts/N.part     file N so far
    uploads/ID/files/NAME       whole files; equal ones are hard links
    uploads/ID.same             the id of the identical upload that took this one's place

The disk is the only state. To resume, the browser compares each chunk's CRC-32 with ours and sends those that
differ, so bytes of two checkpoints can never end up in one file.
"""

import errno
import hashlib
import json
import os
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from filelock import FileLock

from dflash_core.errors import InputError
from dflash_core.formatting import human_bytes
from dflash_core.settings import current_settings, variable
from dflash_core.store.digests import file_digest, remember_digest
from dflash_core.store.home import data_folder

SCHEME = "upload:"
CHUNK_BYTES = 8 * 2**20
EXPIRY_S = 48 * 3600
SPARE_BYTES = 200_000_000  # Left free for the store itself.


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
def _writing(lock: Path) -> Iterator[None]:
    try:
        with FileLock(lock):
            yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise InputError(
                "The server's disk is full. Free some space, then resume: what has arrived is kept."
            ) from None
        raise InputError(f"The upload cannot be written: {error.strerror}.") from None


def _lock(upload: Upload | None = None) -> Path:
    return upload.folder / "lock" if upload else data_folder("uploads") / "lock"


def begin_upload(name: str, files: tuple[UploadedFile, ...]) -> Upload:
    """A new upload, or the unfinished one of these same files. A finished upload is never written to again."""
    unfinished = (upload for upload in all_uploads() if upload.name == name and not upload.is_whole)
    upload = next(
        (upload for upload in unfinished if upload.files[: len(files)] == files), None
    )  # More may have joined.
    if upload is None:
        upload = Upload(secrets.token_hex(8), name, files)
        with _writing(_lock()):
            for inner in ("files", "parts"):
                (upload.folder / inner).mkdir(parents=True)
            _write_manifest(upload)
    reserve(upload, [number for number, file in enumerate(files) if not file.is_weights])
    return upload


def _write_manifest(upload: Upload) -> None:
    temporary = upload.folder / "manifest.new"
    temporary.write_text(json.dumps({"name": upload.name, "files": [asdict(file) for file in upload.files]}))
    temporary.replace(upload.folder / "manifest.json")


def reserve(upload: Upload, numbers: list[int]) -> None:
    """Check the quota and the free space for these files, and open them for writing."""
    with _writing(_lock()):
        if upload.is_whole:
            return
        new = sum(upload.files[n].size_bytes for n in numbers if not upload.part(n).exists())
        _require_room(new)
        for number in numbers:
            upload.part(number).touch()


def _require_room(new_bytes: int) -> None:
    """Parts count at their declared size, so that two uploads cannot both be promised the same space."""
    promised, used, counted = 0, 0, set()
    for upload in all_uploads():
        for number, file in enumerate(upload.files):
            if upload.whole(number).exists():
                inode = upload.whole(number).stat().st_ino
                used += 0 if inode in counted else file.size_bytes
                counted.add(inode)
            elif upload.part(number).exists():
                used += file.size_bytes
                promised += file.size_bytes - upload.received_bytes(number)
            elif upload.head(number).exists():
                used += upload.head(number).stat().st_size
    if used + new_bytes > (quota := current_settings().upload_quota_bytes):
        raise InputError(
            f"This needs {human_bytes(new_bytes)}, but uploads already take {human_bytes(used)} of their "
            f"{human_bytes(quota)} quota. Delete some in the library, or raise {variable('upload_quota_gb')}."
        )
    free = max(0, shutil.disk_usage(data_folder("uploads")).free - promised - SPARE_BYTES)
    if new_bytes > free:
        raise InputError(
            f"This needs {human_bytes(new_bytes)}, but the server's disk has {human_bytes(free)} to spare."
        )


def write_head(upload: Upload, number: int, data: bytes) -> None:
    with _writing(_lock(upload)):
        if upload.is_whole or number not in upload.weights or len(data) > upload.files[number].size_bytes:
            raise InputError("This upload takes no such header.")
        _require_room(len(data))
        temporary = upload.head(number).with_suffix(".new")
        temporary.write_bytes(data)
        temporary.replace(upload.head(number))


def chunk_checksum(upload: Upload, number: int, chunk: int) -> int:
    with _writing(_lock(upload)), _open_part(upload, number).open("rb") as part:
        part.seek(min(chunk * CHUNK_BYTES, upload.files[number].size_bytes))
        return zlib.crc32(part.read(CHUNK_BYTES))


def write_chunk(upload: Upload, number: int, chunk: int, data: bytes) -> int:
    """Returns the checksum of what arrived."""
    start = chunk * CHUNK_BYTES
    with _writing(_lock(upload)), _open_part(upload, number).open("r+b") as part:
        expected = min(CHUNK_BYTES, upload.files[number].size_bytes - start)
        if len(data) != expected or start > upload.received_bytes(number):
            raise InputError("That chunk does not fit the file as it was declared. Choose the file again.")
        part.seek(start)
        part.write(data)
    return zlib.crc32(data)


def _open_part(upload: Upload, number: int) -> Path:
    if not 0 <= number < len(upload.files) or not upload.part(number).exists():
        raise InputError("This file is not being uploaded: it was finished or cancelled, or it expired.")
    return upload.part(number)


def finish(upload: Upload, checksums: Mapping[int, list[int]]) -> None:
    """Read the parts back against what the browser read, then give them their names. Weights finish together."""
    with _writing(_lock(upload)):
        if upload.is_whole:
            return  # The answer to an earlier request was lost.
        if set(checksums) & set(upload.weights) not in (set(), set(upload.weights)):
            raise InputError("All of a checkpoint's weights must be finished together.")
        digests = {number: _verified_digest(upload, number, expected) for number, expected in checksums.items()}
        for number, digest in digests.items():
            upload.part(number).replace(upload.whole(number))
            upload.head(number).unlink(missing_ok=True)
            remember_digest(upload.whole(number), digest)


def _verified_digest(upload: Upload, number: int, expected: list[int]) -> str:
    digest, found = hashlib.sha256(), []
    with _open_part(upload, number).open("rb") as part:
        while piece := part.read(CHUNK_BYTES):
            digest.update(piece)
            found.append(zlib.crc32(piece))
        if found != expected or part.tell() != upload.files[number].size_bytes:
            name = upload.files[number].name
            raise InputError(f"{name} on the server differs from what the browser read. Resume to send it again.")
        os.fsync(part.fileno())
    return digest.hexdigest()


def discard_parts(upload: Upload) -> None:
    """The headers stay, so the tables and the config still open."""
    with _writing(_lock(upload)):
        for number in range(len(upload.files)):
            upload.part(number).unlink(missing_ok=True)


def expire_parts() -> None:
    for upload in all_uploads():
        with suppress(FileNotFoundError):
            touched = [part.stat().st_mtime for part in (upload.folder / "parts").glob("*.part")]
            if touched and time.time() - max(touched) > EXPIRY_S:
                discard_parts(upload)


def delete_upload(upload: Upload, successor: Upload | None = None) -> None:
    """Delete its files. If there is a `successor`, the upload's location opens that from now on."""
    with _writing(_lock()):
        if successor:
            (temporary := upload.folder / "same.new").write_text(successor.id)
            temporary.replace(_pointer(upload.id))
        (upload.folder / "manifest.json").unlink(missing_ok=True)
        shutil.rmtree(upload.folder, ignore_errors=True)


def add_files(upload: Upload, files: Mapping[str, Path]) -> None:
    """Add small, complete files, under names that the upload does not have yet."""
    with _writing(_lock(upload)):
        for name, path in files.items():
            shutil.copyfile(path, upload.folder / "files" / name)
        added = [UploadedFile(name, path.stat().st_size, "", is_weights=False) for name, path in files.items()]
        _write_manifest(replace(upload, files=(*load_upload(upload.id).files, *added)))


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

    with _writing(_lock()):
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
