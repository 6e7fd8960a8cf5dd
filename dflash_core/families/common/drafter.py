"""A checkpoint read as a drafter."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from dflash_core.checkpoint.listing import MASK_EMBEDDING_FILE, Checkpoint
from dflash_core.families.common.layout import StatedConfig
from dflash_core.families.common.proof import Proof
from dflash_core.families.kind import Kind
from dflash_core.parsing.jsonfile import JsonFile

if TYPE_CHECKING:
    from dflash_core.families.common.family import Family


@dataclass(frozen=True, eq=False)
class DrafterFiles:
    checkpoint: Checkpoint
    kind: Kind
    family: "Family"
    proof: Proof | None
    """None for a config with no weights."""
    config: JsonFile | None
    """None for a bare file."""
    notes: tuple[str, ...]

    @cached_property
    def stated(self) -> StatedConfig | None:
        return self.family.read(self.config.content) if self.config else None

    @property
    def has_mask_embedding(self) -> bool:
        return MASK_EMBEDDING_FILE in self.checkpoint.files.sizes and not self.checkpoint.is_gguf
