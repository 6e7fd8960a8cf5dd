"""The settings that every drafter's config.json has: their types, their places, and what their absence means."""

import re
from dataclasses import dataclass
from typing import Any

from dflash_core.parsing.values import (
    Reader,
    depth,
    flag,
    list_of,
    mapping,
    positive,
    real,
    size,
    whole,
    whole_or_list,
    word,
)

ORIGINS_KEY = "dflash_lens_origins"
"""The key under which DFlash Lens records origins. No engine reads it."""
TARGET_KEY = "dflash_lens_target"
"""The same for the fingerprint of the target that a drafter was exported or calibrated for."""
ADAPTED_KEY = "dflash_lens_adapted"
"""The same for the parent of an adapted drafter, and the settings that it was trained with."""
OUR_KEYS = (ORIGINS_KEY, TARGET_KEY, ADAPTED_KEY)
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
    may_differ: bool = False
    """A file may rightly state another value than the weights suggest."""

    @property
    def written_paths(self) -> tuple[str, ...]:
        return self.written or (self.name,)

    @property
    def places(self) -> tuple[str, ...]:
        return self.written_paths + self.also


SIZES = (
    "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "head_dim",
)  # fmt: skip

TRANSFORMER_FIELDS = (
    Field("architectures", list_of(word), "The class that engines load.", may_differ=True),
    Field("model_type", word, "The transformers config class that parses this file."),
    Field("dtype", word, "The type that the weights are stored in.", also=("torch_dtype",), may_differ=True),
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
)
# We never add these, but transformers refuses a file that gives one of them the wrong type.
UNUSED_FIELDS = (
    Field("max_window_layers", whole, "Without layer_types, the first layer that slides.", optional=True),
    Field("bos_token_id", whole, "The token that starts a text.", optional=True),
    Field("eos_token_id", whole_or_list, "The token or tokens that end a text.", optional=True),
    Field("pad_token_id", whole, "The token that pads a batch.", optional=True),
    Field("attention_dropout", real, "Used only in training.", optional=True),
    Field("initializer_range", real, "Used only in training.", optional=True),
    Field("use_cache", flag, "Whether transformers keeps keys and values.", optional=True),
)
# Engines read null as "not set" in these alone. In any other, it takes the place of their default, and they fail on it.
NULLABLE = (
    "architectures", "dtype", "draft_vocab_size", "rope_scaling", "mrope_section", "layer_types", "sliding_window",
    "is_causal", "attention_sink_bias", "final_logit_softcapping", "sample_from_anchor", "target_hidden_size",
    "attention_value_scale", "bos_token_id", "eos_token_id", "pad_token_id",
)  # fmt: skip


def by_name(*fields: Field) -> dict[str, Field]:
    """A later field takes the place of an earlier one of its name."""
    return {field.name: field for field in fields}


def is_language_models_class(name: str) -> bool:
    """A drafter's config that was copied from its target's names such a class."""
    is_plain = re.fullmatch(r"\w+For(CausalLM|ConditionalGeneration)|Qwen3Model", name)
    return bool(is_plain) and not re.search("dflash|dspark|eagle|draft", name, re.IGNORECASE)
