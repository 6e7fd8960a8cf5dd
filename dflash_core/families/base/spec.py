"""A drafter's settings as an engine runs them: complete, typed and frozen."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

USUAL_DRAFTS = 3
"""Drafts a step for the methods that have no block size."""


@dataclass(frozen=True, kw_only=True)
class Spec:
    """What every family has. Names are config.json's own."""

    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    rms_norm_eps: float
    rope_theta: float
    max_position_embeddings: int
    target_layer_ids: tuple[int, ...]
    hidden_act: str = "silu"
    attention_bias: bool = False
    rope_scaling: Mapping[str, Any] | None = None
    partial_rotary_factor: float = 1.0
    sliding_window: int | None = None
    vocab_size: int | None = None

    @property
    def drafts(self) -> int:
        """Drafts a step, unless the user asks for another number."""
        return USUAL_DRAFTS

    @property
    def comparable_drafts(self) -> int:
        """The drafts that it gives however the settings that calibration searches turn out."""
        return self.drafts

    @property
    def looks_ahead(self) -> bool:
        """Whether a draft can depend on how many come after it."""
        return False

    def without_inputs(self) -> Self:
        """Specs that are equal after this differ only in what the network is fed, so they can share a batch."""
        return replace(self, target_layer_ids=())
