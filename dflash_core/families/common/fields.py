"""The settings that every drafter's config.json has: their types, their places, and what their absence means."""

from dataclasses import dataclass
from typing import Any

from dflash_core.parsing.values import Reader

ORIGINS_KEY = "dflash_lens_origins"
"""The key under which DFlash Lens records origins. No engine reads it."""
# vLLM's key for the same layers, counted one higher. Where a file has it, it wins there.
AUX_LAYER_IDS = "eagle_aux_hidden_state_layer_ids"


@dataclass(frozen=True)
class Field:
    name: str
    read: Reader
    help: str
    absent: Any = None
    """What engines assume when the key is missing: Qwen3Config's default, or the authors' package's."""
    written: tuple[str, ...] = ()
    """The paths at which it is written so that all engines find it, in order of precedence.

    Empty means the top level.
    """
    also: tuple[str, ...] = ()
    """Other paths that are read too, and updated if a file has them."""
    optional: bool = False
    """Left out of the file while it has the `absent` value."""

    @property
    def written_paths(self) -> tuple[str, ...]:
        return self.written or (self.name,)

    @property
    def places(self) -> tuple[str, ...]:
        return self.written_paths + self.also


SIZES = (
    "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "head_dim",
)  # fmt: skip
