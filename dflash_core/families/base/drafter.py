"""A checkpoint read as a drafter."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from dflash_core.checkpoint.listing import MASK_EMBEDDING_FILE, Checkpoint
from dflash_core.families.base.layout import StatedConfig
from dflash_core.families.base.proof import Proof
from dflash_core.families.kind import Kind
from dflash_core.parsing.jsonfile import JsonFile


@dataclass(frozen=True, eq=False)
class DrafterFiles(ABC):
    """A drafter's checkpoint and config, as its family's code sees them."""

    checkpoint: Checkpoint
    kind: Kind
    proof: Proof | None
    """None for a config with no weights."""
    config: JsonFile | None
    """None for a bare file."""
    notes: tuple[str, ...]
    recorded: JsonFile | None = field(default=None, kw_only=True)
    """For a bare file, what its trainer recorded of the config. A generated config starts from it."""

    @property
    @abstractmethod
    def stated(self) -> StatedConfig | None:
        """The config, as its family reads it."""

    @property
    def has_mask_embedding(self) -> bool:
        return MASK_EMBEDDING_FILE in self.checkpoint.files.sizes and not self.checkpoint.is_gguf
