"""A checkpoint's SHA-256: its file's own, or for shards the SHA-256 of their hex digests in order."""

import hashlib
from functools import partial

from dflash_core.checkpoint.files import Progress, reading
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.store.digests import file_digest, known_digest

SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "tokenizer.json",
    "chat_template.jinja",
)


def checkpoint_digest(checkpoint: Checkpoint, progress: Progress) -> str:
    folder = checkpoint.fetch(progress)
    with reading(folder):
        names = checkpoint.weight_files
        return _combined([file_digest(folder / name, partial(progress, f"Hashing {name}")) for name in names])


def fingerprint_with_settings(checkpoint: Checkpoint, prefix: str) -> str:
    """A short hash of `prefix`, which has the weights' digest, and of the files that shape a target's answers."""
    fingerprint, files = hashlib.sha256(prefix.encode()), checkpoint.files
    for name in (name for name in SMALL_FILES if name in files.sizes):
        fingerprint.update(files.read(name, 0, files.sizes[name]))
    return fingerprint.hexdigest()[:24]


def known_checkpoint_digest(checkpoint: Checkpoint) -> str | None:
    """The digest if it was computed before, else None. No weights are read."""
    folder = checkpoint.files.local_folder
    if folder is None or checkpoint.why_unrunnable:
        return None
    with reading(folder):
        digests = [known_digest(folder / name) for name in checkpoint.weight_files]
    return None if None in digests else _combined(list(filter(None, digests)))


def _combined(digests: list[str]) -> str:
    return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
