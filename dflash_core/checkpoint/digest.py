"""A checkpoint's SHA-256: its file's own, or for shards the SHA-256 of their hex digests in order.

Where the weights are only a part of a file, it is that of their bytes alone, so an optimiser's state is never read.
"""

import hashlib
from functools import partial

from dflash_core.checkpoint.files import Progress, no_progress, reading
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.tensors import Header
from dflash_core.store.digests import Ranges, file_digest, known_digest

SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "tokenizer.json",
    "chat_template.jinja",
)
QUICK_BYTES = 12_000_000_000
"""Every drafter is smaller, and is hashed in seconds."""


def checkpoint_digest(checkpoint: Checkpoint, progress: Progress) -> str:
    folder = checkpoint.fetch(progress)
    with reading(folder):
        return _combined(
            [
                file_digest(folder / each.file, partial(progress, f"Hashing {each.file}"), _ranges(each))
                for each in checkpoint.headers
            ]
        )


def _ranges(header: Header) -> Ranges | None:
    in_order = sorted(header.tensors, key=lambda tensor: tensor.name) if header.found_under else ()
    return [(header.data_start + tensor.offset, tensor.span_bytes) for tensor in in_order] or None


def fingerprint_with_settings(checkpoint: Checkpoint, prefix: str) -> str:
    """A short hash of `prefix`, which has the weights' digest, and of the files that shape a target's answers."""
    fingerprint, files = hashlib.sha256(prefix.encode()), checkpoint.files
    for name in (name for name in SMALL_FILES if name in files.sizes):
        fingerprint.update(files.read(name, 0, files.sizes[name]))
    return fingerprint.hexdigest()[:24]


def known_checkpoint_digest(checkpoint: Checkpoint) -> str | None:
    """The digest if it was computed before, or if the Hub states it. Else None. No weights are read."""
    if checkpoint.why_unrunnable:
        return None
    if (folder := checkpoint.files.local_folder) is None:
        digests = [
            None if each.found_under else checkpoint.files.stated_digest(each.file) for each in checkpoint.headers
        ]
    else:
        with reading(folder):
            digests = [known_digest(folder / each.file, _ranges(each)) for each in checkpoint.headers]
    return None if None in digests else _combined(list(filter(None, digests)))


def present_digest(checkpoint: Checkpoint) -> str | None:
    """The digest, for a check that someone is waiting on. None if it would take a download or minutes of hashing."""
    if known := known_checkpoint_digest(checkpoint):
        return known
    is_at_hand = checkpoint.files.local_folder and not checkpoint.why_unrunnable
    return checkpoint_digest(checkpoint, no_progress) if is_at_hand and checkpoint.size_bytes <= QUICK_BYTES else None


def _combined(digests: list[str]) -> str:
    return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
