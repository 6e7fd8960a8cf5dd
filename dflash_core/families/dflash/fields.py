"""The settings of a drafter's config.json: their types, where each is written, and what its absence means."""

import re
from typing import Any

from dflash_core.families.common.fields import AUX_LAYER_IDS, Field
from dflash_core.parsing.values import (
    Reader,
    depth,
    flag,
    list_of,
    mapping,
    number,
    one_of,
    positive,
    real,
    size,
    whole,
    whole_or_list,
    word,
)
from dflash_core.target.layer_types import FULL, SLIDING

D = "dflash_config."


def _nested(name: str, read: Reader, help: str, absent: Any = None) -> Field:
    return Field(name, read, help, absent, written=(D + name,), also=(name,), optional=True)


_ALL = (
    Field("architectures", list_of(word), "The class that engines load."),
    Field("model_type", word, "The transformers config class that parses this file."),
    Field("dtype", word, "The type that the weights are stored in.", also=("torch_dtype",)),
    Field("hidden_size", size, "Width of the residual stream. It must equal the target's.", 4096),
    Field("intermediate_size", size, "Width of each layer's MLP.", 22016),
    Field("num_hidden_layers", depth, "The drafter's own layers.", 32),
    Field("num_attention_heads", size, "Query heads.", 32),
    Field("num_key_value_heads", size, "Key and value heads.", 32),
    Field("head_dim", size, "Width of one head. Often not hidden_size ÷ heads.", 128),
    Field("hidden_act", word, "The MLP's activation.", "silu"),
    Field("rms_norm_eps", positive, "The small constant inside each norm.", 1e-6),
    Field("attention_bias", flag, "Whether the q, k, v and o projections have biases.", False),
    Field("vocab_size", size, "Rows of the target's embedding.", 151936),
    Field("draft_vocab_size", size, "Rows of the drafter's own output head.", optional=True),
    Field("tie_word_embeddings", flag, "Whether the drafter's own head is its embedding.", False),
    Field("max_position_embeddings", size, "The longest context. SGLang refuses to serve beyond it.", 32768),
    Field(
        "rope_theta",
        positive,
        "Base of the rotary position frequencies. A wrong one hurts most at long context.",
        10000,
        written=("rope_parameters.rope_theta", "rope_theta"),
        also=("rope_scaling.rope_theta",),
    ),
    Field("rope_scaling", mapping, "How RoPE is stretched for long context, such as YaRN.", optional=True),
    Field(
        "partial_rotary_factor",
        positive,
        "The share of each head that RoPE turns. Nearly every drafter turns all of it.",
        1,
        written=("rope_parameters.partial_rotary_factor", "partial_rotary_factor"),
        also=("rope_scaling.partial_rotary_factor",),
        optional=True,
    ),
    Field(
        "mrope_section",
        list_of(whole),
        "A multimodal target's 3-D RoPE. Drafters use plain 1-D RoPE.",
        written=("rope_parameters.mrope_section",),
        also=("rope_scaling.mrope_section",),
        optional=True,
    ),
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
    _nested("input_embedding_scale", positive, "Multiplies the block's embeddings.", 1),
    _nested("output_multiplier", positive, "Multiplies the draft logits.", 1),
    _nested("final_logit_softcapping", number, "Caps the draft logits."),
    _nested(
        "sample_from_anchor", flag, "Whether each position of a block predicts the next token, not its own.", False
    ),
    _nested("attention_value_scale", positive, "Multiplies the attention values.", 1),
    Field("is_neox_style", flag, "Whether RoPE pairs the two halves of a head, not neighbours.", True, optional=True),
    # We never add the rest, but transformers refuses a file that gives one of them the wrong type.
    Field("max_window_layers", whole, "Without layer_types, the first layer that slides.", optional=True),
    Field("bos_token_id", whole, "The token that starts a text.", optional=True),
    Field("eos_token_id", whole_or_list, "The token or tokens that end a text.", optional=True),
    Field("pad_token_id", whole, "The token that pads a batch.", optional=True),
    Field("attention_dropout", real, "Used only in training.", optional=True),
    Field("initializer_range", real, "Used only in training.", optional=True),
    Field("use_cache", flag, "Whether transformers keeps keys and values.", optional=True),
)
FIELDS = {field.name: field for field in _ALL}

# By kind, the names that select a fitting class. The first works in every engine.
ARCHITECTURES = {
    "dflash": ("DFlashDraftModel", "MuseGlimmerAssistantModel"),
    "dflash2": ("DFlash2DraftModel", "DFlash2BeamDraftModel"),
}
# The servers' names for variants that we do not model.
VARIANT_ARCHITECTURES = {
    "dspark": "Qwen3DSparkModel",
    "laguna": "DFlashLagunaForCausalLM",
    "lilicorr": "LiLiCorrDraftModel",
}
# Engines read null as "not set" in these alone. In any other, it takes the place of their default, and they fail on it.
NULLABLE = (
    "architectures", "dtype", "draft_vocab_size", "rope_scaling", "mrope_section", "layer_types", "sliding_window",
    "is_causal", "attention_sink_bias", "final_logit_softcapping", "sample_from_anchor", "attention_value_scale",
    "bos_token_id", "eos_token_id", "pad_token_id",
)  # fmt: skip
DFLASH2_SIZES = ("conv_kernel_size", "conv_group_size", "selector_rank")


def usual_architecture(kind: str) -> str:
    """The class that a config usually names for this kind of drafter; plain DFlash's for a kind that has none."""
    return VARIANT_ARCHITECTURES.get(kind) or ARCHITECTURES.get(kind, ARCHITECTURES["dflash"])[0]


def is_modelled_architecture(name: str) -> bool:
    """True for a DFlash class, or for a plain language model's, which a config copied from the target has.

    Any other architecture is never rewritten.
    """
    is_plain = re.fullmatch(r"\w+For(CausalLM|ConditionalGeneration)|Qwen3Model", name)
    is_a_drafters = re.search("dflash|dspark|eagle|draft", name, re.IGNORECASE)
    return any(name in names for names in ARCHITECTURES.values()) or bool(is_plain and not is_a_drafters)
