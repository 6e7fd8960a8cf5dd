"""Faults that reading a checkpoint's values has shown. They are kept by the weights' digest, so a copy has them too."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress

from dflash_core.checkpoint.digest import checkpoint_digest, present_digest
from dflash_core.checkpoint.files import no_progress
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.stamps import Stamps, first_change
from dflash_core.errors import LensError
from dflash_core.finding import ERROR, Finding
from dflash_core.store.database import STORE, database
from dflash_core.store.home import named_data_folder

NON_FINITE = "Training diverged, or the save is damaged. No engine drafts with it, and export refuses it."


def remember_faults(checkpoint: Checkpoint, faults: Sequence[Finding], stamps: Stamps) -> None:
    """`stamps` are from before the values were read. Nothing is kept if the files have changed since."""
    with suppress(LensError):
        if faults and (digest := checkpoint_digest(checkpoint, no_progress)) and not first_change(stamps):
            text = json.dumps([[each.field, each.message, each.consequence] for each in faults])
            with database() as db:
                db.execute(
                    "INSERT OR REPLACE INTO value_faults VALUES (?, ?, ?)", (digest, checkpoint.size_bytes, text)
                )


def known_faults(checkpoint: Checkpoint) -> list[Finding]:
    """The checkpoint is hashed only if faulty weights of its size are known."""
    if checkpoint.why_unrunnable or not os.path.exists(named_data_folder() / STORE):  # noqa: PTH110
        return []
    with suppress(LensError):
        with database() as db:
            query = "SELECT sha256, faults FROM value_faults WHERE size_bytes = ?"
            of_its_size = dict(db.execute(query, (checkpoint.size_bytes,)).fetchall())
        if of_its_size and (text := of_its_size.get(present_digest(checkpoint))):
            return [Finding(ERROR, *fault) for fault in json.loads(text)]
    return []
