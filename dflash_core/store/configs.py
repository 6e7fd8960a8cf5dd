"""Saved configs. Each is immutable and named by its content, so a link always shows what was shared."""

import hashlib
import json
import time
from dataclasses import astuple, dataclass
from typing import Any

from dflash_core.errors import InputError
from dflash_core.formatting import format_value
from dflash_core.store.database import database


@dataclass(frozen=True)
class SavedConfig:
    drafter: str
    target: str
    bare: bool
    document: dict[str, Any]
    origins: dict[str, dict[str, Any]]


def save_config(saved: SavedConfig) -> str:
    config_id = hashlib.sha256(json.dumps(astuple(saved)).encode()).hexdigest()[:16]
    row = (saved.drafter, saved.target, saved.bare, json.dumps(saved.document), json.dumps(saved.origins))
    with database() as db:
        db.execute("INSERT OR IGNORE INTO configs VALUES (?, ?, ?, ?, ?, ?, ?)", (config_id, time.time(), *row))
    return config_id


def load_config(config_id: str) -> SavedConfig:
    with database() as db:
        row = db.execute("SELECT * FROM configs WHERE id = ?", (config_id,)).fetchone()
    if row is None:
        raise InputError(
            f"No config {format_value(config_id, 40)} is saved here. Is the link from another DFlash Lens?"
        )
    document, origins = json.loads(row["document"]), json.loads(row["origins"])
    return SavedConfig(row["drafter"], row["target"], bool(row["bare"]), document, origins)
