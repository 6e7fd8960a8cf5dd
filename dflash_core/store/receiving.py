"""Receiving an upload. A file is written in numbered chunks, and gets its name only once it is verified whole.

The disk is the only state. To resume, the browser compares each chunk's CRC-32 with ours and sends those that
differ, so bytes of two checkpoints can never end up in one file.
"""

import hashlib
import os
import secrets
import shutil
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dflash_core.errors import InputError
from dflash_core.formatting import human_bytes
from dflash_core.settings import current_settings, variable
from dflash_core.store.digests import remember_digest
from dflash_core.store.home import data_folder
from dflash_core.store.uploads import Upload, UploadedFile, all_uploads, lock_file, write_manifest, writing

CHUNK_BYTES = 8 * 2**20
EXPIRY_S = 48 * 3600
SPARE_BYTES = 200_000_000  # Left free for the store itself.


def begin_upload(name: str, files: tuple[UploadedFile, ...]) -> Upload:
    """A new upload, or the unfinished one of these same files. A finished upload is never written to again."""
    unfinished = (upload for upload in all_uploads() if upload.name == name and not upload.is_whole)
    upload = next(
        (upload for upload in unfinished if upload.files[: len(files)] == files), None
    )  # More may have joined.
    if upload is None:
        upload = Upload(secrets.token_hex(8), name, files)
        with writing(lock_file()):
            for inner in ("files", "parts"):
                (upload.folder / inner).mkdir(parents=True)
            write_manifest(upload)
    reserve(upload, [number for number, file in enumerate(files) if not file.is_weights])
    return upload


def reserve(upload: Upload, numbers: list[int]) -> None:
    """Check the quota and the free space for these files, and open them for writing."""
    with writing(lock_file()):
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
    with writing(lock_file(upload)):
        if upload.is_whole or number not in upload.weights or len(data) > upload.files[number].size_bytes:
            raise InputError("This upload takes no such header.")
        _require_room(len(data))
        temporary = upload.head(number).with_suffix(".new")
        temporary.write_bytes(data)
        temporary.replace(upload.head(number))


def chunk_checksum(upload: Upload, number: int, chunk: int) -> int:
    with writing(lock_file(upload)), _open_part(upload, number).open("rb") as part:
        part.seek(min(chunk * CHUNK_BYTES, upload.files[number].size_bytes))
        return zlib.crc32(part.read(CHUNK_BYTES))


def write_chunk(upload: Upload, number: int, chunk: int, data: bytes) -> int:
    """Returns the checksum of what arrived."""
    start = chunk * CHUNK_BYTES
    with writing(lock_file(upload)), _open_part(upload, number).open("r+b") as part:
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
    with writing(lock_file(upload)):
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
    with writing(lock_file(upload)):
        for number in range(len(upload.files)):
            upload.part(number).unlink(missing_ok=True)


def expire_parts() -> None:
    for upload in all_uploads():
        with suppress(FileNotFoundError):
            touched = [part.stat().st_mtime for part in (upload.folder / "parts").glob("*.part")]
            if touched and time.time() - max(touched) > EXPIRY_S:
                discard_parts(upload)
