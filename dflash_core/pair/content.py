"""Whether a location still holds the weights that a result is about. A path is only where they were last seen."""

from collections.abc import Callable
from enum import StrEnum

from dflash_core.checkpoint.digest import present_digest
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.errors import LensError
from dflash_core.pair.pair import open_model

Opener = Callable[[str], Checkpoint]
"""Opens a location, possibly from a cache."""


class Presence(StrEnum):
    """Each value ends a sentence that starts with the checkpoint's name."""

    SAME = "is unchanged"
    REWRITTEN = "holds other weights now"
    GONE = "was deleted, or cannot be read now"
    UNKNOWN = "cannot be shown to hold the same weights"


def presence(
    location: str,
    digest: str,
    opened: Opener = open_model,
    digest_of: Callable[[Checkpoint], str | None] = present_digest,
) -> Presence:
    """What has become of the weights with this digest, which were at `location`."""
    try:
        checkpoint = opened(location)
        if checkpoint.why_unrunnable:
            return Presence.GONE
        now = digest_of(checkpoint)
    except LensError:
        return Presence.GONE
    if now is None:
        return Presence.UNKNOWN
    return Presence.SAME if now == digest else Presence.REWRITTEN
