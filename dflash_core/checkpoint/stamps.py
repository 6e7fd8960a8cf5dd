"""Telling whether weights were rewritten while they were in use, as a trainer does when it saves."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.errors import RunError

Stamps = Mapping[str, Sequence[int] | None]
"""For each path, its result of `size_and_mtime`."""


def size_and_mtime(path: Path) -> list[int] | None:
    """Size and modification time. None for a file that is not there."""
    try:
        stat = path.stat()
    except OSError:
        return None
    return [stat.st_size, stat.st_mtime_ns]


def weight_stamps(checkpoints: Iterable[Checkpoint]) -> Stamps:
    """Stamp the weight files on this machine. Hub files need none, because they are pinned to a commit."""
    paths = [folder / name for each in checkpoints if (folder := each.files.local_folder) for name in each.weight_files]
    return {str(path): size_and_mtime(path) for path in paths}


def first_change(stamps: Stamps) -> str | None:
    """A message that names the first file that changed since it was stamped, or None."""
    for path, before in stamps.items():
        if (now := size_and_mtime(Path(path))) != before:
            return (
                f"{path} was {'rewritten' if now else 'removed'} while it was in use. Start again once it is saved "
                "whole, or use a copy that nothing writes to."
            )
    return None


def require_unchanged(stamps: Stamps) -> None:
    if change := first_change(stamps):
        raise RunError(change)


def version_of(checkpoint: Checkpoint) -> str:
    """Differs whenever its weights or its config may have changed. On the Hub, that is at every commit."""
    stamps, config = weight_stamps([checkpoint]), checkpoint.config and checkpoint.config.content
    return hashlib.sha256(repr([stamps or checkpoint.files.revision, config]).encode()).hexdigest()[:16]
