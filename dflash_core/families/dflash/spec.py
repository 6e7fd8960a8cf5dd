"""A drafter's settings as an engine runs them: complete, typed and frozen."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dflash_core.target.layer_types import SLIDING


@dataclass(frozen=True)
class LayerMask:
    """What one layer's queries may see."""

    causal: bool
    window: int | None


@dataclass(frozen=True)
class DrafterSpec:
    """Names are config.json's own. The defaults are those of the authors' package."""

    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    rms_norm_eps: float
    rope_theta: float
    max_position_embeddings: int
    layer_types: tuple[str, ...]
    target_layer_ids: tuple[int, ...]
    mask_token_id: int
    block_size: int
    sliding_window: int | None = None
    is_causal: bool | None = None
    hidden_act: str = "silu"
    attention_bias: bool = False
    rope_scaling: Mapping[str, Any] | None = None
    partial_rotary_factor: float = 1.0
    sample_from_anchor: bool = False
    input_embedding_scale: float = 1.0
    output_multiplier: float = 1.0
    final_logit_softcapping: float | None = None
    vocab_size: int | None = None
    conv_kernel_size: int | None = None
    conv_group_size: int | None = None
    selector_rank: int | None = None
    selector_top_k: int | None = None

    @property
    def drafts(self) -> int:
        """Drafts a step. With sample_from_anchor, the anchor's position gives one too."""
        return self.block_size if self.sample_from_anchor else self.block_size - 1

    def block_length(self, drafts: int) -> int:
        """How many positions a block needs to give that many drafts."""
        return drafts + self.block_size - self.drafts

    @property
    def masks(self) -> tuple[LayerMask, ...]:
        return tuple(layer_mask(kind, self.sliding_window, self.is_causal) for kind in self.layer_types)


def layer_mask(kind: str, sliding_window: int | None, is_causal: bool | None) -> LayerMask:
    """Sliding layers are causal and full ones are not, unless `is_causal` overrides them all."""
    slides = kind == SLIDING
    return LayerMask(causal=slides if is_causal is None else is_causal, window=sliding_window if slides else None)
