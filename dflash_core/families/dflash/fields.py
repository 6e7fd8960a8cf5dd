"""The settings of a DFlash drafter's config.json: their types, where each is written, and what its absence means."""

from typing import Any

from dflash_core.families.base.fields import (
    AUX_LAYER_IDS,
    TRANSFORMER_FIELDS,
    UNUSED_FIELDS,
    Field,
    by_name,
    is_language_models_class,
)
from dflash_core.parsing.values import Reader, depth, flag, list_of, number, one_of, positive, size, whole
from dflash_core.target.layer_types import FULL, SLIDING

D = "dflash_config."


def _nested(name: str, read: Reader, help: str, absent: Any = None) -> Field:
    return Field(name, read, help, absent, written=(D + name,), also=(name,), optional=True)


FIELDS = by_name(
    *TRANSFORMER_FIELDS,
    Field("layer_types", list_of(one_of(FULL, SLIDING)), "Which layers see all context, and which only a window."),
    Field("use_sliding_window", flag, "Must be true for any window to take effect.", False),
    Field("sliding_window", size, "How many tokens back a sliding layer sees.", also=(D + "swa_window_size",)),
    Field(
        "is_causal",
        flag,
        "Overrides every layer's mask. Unset, sliding layers are causal and full layers are not.",
        also=(D + "causal", D + "is_causal"),
        optional=True,
    ),
    Field("num_target_layers", depth, "The target's layer count.", also=(D + "num_target_layers",)),
    Field("block_size", size, "Tokens in a block: one anchor, the rest drafts.", 16, (D + "block_size", "block_size")),
    _nested("mask_token_id", whole, "The token that fills the positions of a block that are still to be drafted."),
    Field(
        "target_layer_ids",
        list_of(whole),
        "The target layers whose outputs the drafter reads, counted from 0.",
        written=(D + "target_layer_ids",),
        also=("target_layer_ids", AUX_LAYER_IDS),
    ),
    _nested("conv_kernel_size", size, "DFlash2: length of the convolution."),
    _nested("conv_group_size", size, "DFlash2: channels that share a dynamic kernel."),
    _nested("selector_rank", size, "DFlash2: width of the selector's codebooks."),
    _nested("selector_top_k", size, "DFlash2: candidates that the selector weighs for each draft."),
    _nested("attention_sink_bias", flag, "Whether each head has a learned attention sink.", False),
    _nested("input_embedding_scale", positive, "Multiplies the block's embeddings, as a Gemma target does its own.", 1),
    _nested("output_multiplier", positive, "Multiplies the draft logits.", 1),
    _nested("final_logit_softcapping", number, "Caps the draft logits."),
    _nested(
        "sample_from_anchor", flag, "Whether each position of a block predicts the next token, not its own.", False
    ),
    _nested("attention_value_scale", positive, "Multiplies the attention values.", 1),
    Field("is_neox_style", flag, "Whether RoPE pairs the two halves of a head, not neighbours.", True, optional=True),
    *UNUSED_FIELDS,
)

# By kind, the names that select a fitting class. The first works in every engine.
ARCHITECTURES = {
    "dflash": ("DFlashDraftModel", "MuseGlimmerAssistantModel"),
    "dflash2": ("DFlash2DraftModel", "DFlash2BeamDraftModel"),
}
# The servers' names for variants that we do not model.
VARIANT_ARCHITECTURES = {"laguna": "DFlashLagunaForCausalLM", "lilicorr": "LiLiCorrDraftModel"}
DFLASH2_SIZES = ("conv_kernel_size", "conv_group_size", "selector_rank")


def usual_architecture(kind: str) -> str:
    """The class that a config usually names for this kind of drafter; plain DFlash's for a kind that has none."""
    return VARIANT_ARCHITECTURES.get(kind) or ARCHITECTURES.get(kind, ARCHITECTURES["dflash"])[0]


def is_modelled_architecture(name: str) -> bool:
    """True for a DFlash class, or for a plain language model's, which a config copied from the target has.

    Any other architecture is never rewritten.
    """
    return any(name in names for names in ARCHITECTURES.values()) or is_language_models_class(name)
