"""A DFlash drafter's settings as an engine runs them."""

from dataclasses import dataclass, replace
from typing import Self

from dflash_core.families.base.spec import Spec
from dflash_core.target.layer_types import SLIDING


@dataclass(frozen=True)
class LayerMask:
    """What one layer's queries may see."""

    causal: bool
    window: int | None


@dataclass(frozen=True, kw_only=True)
class DrafterSpec(Spec):
    """A drafter that proposes a whole block at once. The defaults are those of the authors' package."""

    layer_types: tuple[str, ...]
    mask_token_id: int
    block_size: int
    is_causal: bool | None = None
    sample_from_anchor: bool = False
    input_embedding_scale: float = 1.0
    output_multiplier: float = 1.0
    final_logit_softcapping: float | None = None
    conv_kernel_size: int | None = None
    conv_group_size: int | None = None
    selector_rank: int | None = None
    selector_top_k: int | None = None

    @property
    def drafts(self) -> int:
        """Drafts a step. With sample_from_anchor, the anchor's position gives one too."""
        return self.block_size if self.sample_from_anchor else self.block_size - 1

    @property
    def comparable_drafts(self) -> int:
        return self.block_size - 1

    @property
    def looks_ahead(self) -> bool:
        return not all(mask.causal for mask in self.masks)

    def without_inputs(self) -> Self:
        return replace(self, target_layer_ids=(), mask_token_id=0)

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
