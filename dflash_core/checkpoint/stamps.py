"""Telling whether weights were rewritten while they were in use, as a trainer does when it saves."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.errors import RunError
from dflash_core.store.file_stamp import FileStamp, file_stamp

Stamps = Mapping[str, FileStamp | None]
"""By path."""


def weight_stamps(checkpoints: Iterable[Checkpoint]) -> Stamps:
    """Stamp the weight files on this machine. Hub files need none, because they are pinned to a commit."""
    stamps = {}
    for checkpoint in checkpoints:
        folder = checkpoint.files.local_folder
        for path in [folder / name for name in checkpoint.weight_files] if folder else ():
            stamps[str(path)] = _stamp(path, is_upload=checkpoint.location.startswith("upload:"))
    return stamps


def _stamp(path: Path, is_upload: bool) -> FileStamp | None:
    """An upload is never written to again, but its ctime moves when an equal upload is linked to it."""
    stamp = file_stamp(path)
    return stamp._replace(changed_ns=0) if stamp and is_upload else stamp


def first_change(stamps: Stamps) -> str | None:
    """A message that names the first file that changed since it was stamped, or None."""
    for path, before in stamps.items():
        if (now := _stamp(Path(path), is_upload=before is not None and not before.changed_ns)) != before:
            return (
                f"{path} was {'rewritten' if now else 'removed'} while it was in use. Start again once it is saved "
                "whole, or use a copy that nothing writes to."
            )
    return None


def require_unchanged(stamps: Stamps) -> None:
    if change := first_change(stamps):
        raise RunError(change)


def is_unwritten_since(checkpoint: Checkpoint, time_s: float) -> bool:
    """For a result that recorded no digest. Uploads and examples never change; of a Hub id nothing can be told."""
    if checkpoint.location.startswith(("upload:", "example:")):
        return True
    stamps = weight_stamps([checkpoint]).values()
    return bool(stamps) and all(stamp and stamp.changed_ns / 1e9 < time_s for stamp in stamps)


def version_of(checkpoint: Checkpoint) -> str:
    """Differs whenever its weights or its config may have changed. On the Hub, that is at every commit."""
    stamps, config = weight_stamps([checkpoint]), checkpoint.config and checkpoint.config.content
    return hashlib.sha256(repr([stamps or checkpoint.files.revision, config]).encode()).hexdigest()[:16]
