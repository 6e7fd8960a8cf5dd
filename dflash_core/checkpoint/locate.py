"""From what a user typed to a checkpoint."""

import os

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.sources.allowed_paths import is_allowed_path
from dflash_core.checkpoint.sources.hub_id import parse_hub_id
from dflash_core.checkpoint.sources.local import open_path, pasted_path, unquoted
from dflash_core.errors import InputError


def open_checkpoint(location: str) -> Checkpoint:
    """A file, a folder, an upload, or a Hub id or link. A path that exists wins over a Hub id of the same spelling."""
    plain = unquoted(location)
    if not plain or not plain.isprintable():
        raise InputError("Give the path of a file or folder, or a Hub id such as owner/name.")
    if plain.startswith("upload:"):
        from dflash_core.checkpoint.sources.uploaded import open_upload

        upload_id, _, file = plain.removeprefix("upload:").partition("/")
        return open_upload(upload_id, file or None)
    path = pasted_path(location)
    if not (is_allowed_path(path) and os.path.lexists(path)):
        if hub_id := parse_hub_id(plain):
            from dflash_core.checkpoint.sources.hub import open_hub  # Its imports would double a local command's time.

            return open_hub(hub_id)
        if plain.startswith(("http://", "https://")):
            raise InputError("Only links to models on huggingface.co can be opened. Download this one first.")
    return open_path(path)
