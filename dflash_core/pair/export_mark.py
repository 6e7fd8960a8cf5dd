"""The hidden file in an export that records what it was made from, and what was written."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from dflash_core.checkpoint.file_names import INDEX_SUFFIX
from dflash_core.checkpoint.files import LocalFiles
from dflash_core.checkpoint.listing import MASK_EMBEDDING_FILE
from dflash_core.errors import LensError
from dflash_core.store.digests import file_digest
from dflash_core.store.library import find_entry

WEIGHTS, GGUF_WEIGHTS, CONFIG = "model.safetensors", "model.gguf", "config.json"
MARK, README = ".dflash-lens-export", "README.md"


@dataclass(frozen=True)
class Mark:
    """A mark from data format 3 has none of the last three fields, so nothing about its content can be shown."""

    drafter: str
    target: str
    format: str
    config: dict[str, Any]
    """In the authors' layout, whatever the format."""
    name: str = ""
    """The drafter's, when it was exported."""
    drafter_sha256: str = ""
    files: dict[str, str] = field(default_factory=dict)
    """Each file's SHA-256."""

    @property
    def drafter_name(self) -> str:
        """As the user knows it: a path or a Hub id as it is, an upload by its name in the library."""
        if not self.drafter.startswith(("upload:", "example:")):
            return self.drafter
        entry = find_entry(self.drafter)
        return entry.name if entry else self.name or "a drafter that is no longer in the library"

    def describes(self, folder: Path) -> bool:
        """True if the folder holds exactly what was written."""
        with suppress(OSError, LensError):
            is_complete = bool(self.files) and loaded_files(folder) == sorted(self.files.keys() - {README})
            return is_complete and all(file_digest(folder / name) == digest for name, digest in self.files.items())
        return False

    def write(self, folder: Path) -> None:
        (folder / MARK).write_text(json.dumps(asdict(self)), encoding="utf-8")


def read_mark(folder: Path) -> Mark | None:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        stored = json.loads((folder / MARK).read_bytes())
        return Mark(**{each.name: stored[each.name] for each in fields(Mark) if each.name in stored})
    return None


def loaded_files(folder: Path) -> list[str]:
    """The files that an engine would load from a folder. An export replaces those, and leaves the others alone."""
    return [
        name
        for name in sorted(LocalFiles(folder).sizes)
        if name in (CONFIG, MASK_EMBEDDING_FILE, GGUF_WEIGHTS) or name.lower().endswith((".safetensors", INDEX_SUFFIX))
    ]
