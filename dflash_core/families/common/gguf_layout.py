"""A DFlash config as GGUF metadata, and back."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.metadata import Value, ValueType, value_of
from dflash_core.errors import InputError
from dflash_core.families.common.layout import StatedConfig, read_stated, with_values
from dflash_core.families.dflash.fields import DFLASH2_SIZES, FIELDS, usual_architecture
from dflash_core.families.dflash.spec import layer_mask
from dflash_core.families.kind import Kind, kind_of
from dflash_core.formatting import format_value
from dflash_core.parsing.jsonfile import JsonFile, read_json
from dflash_core.target.gguf_config import SCALING_KEYS, SIZE_KEYS, TOKENS, scaling_in_effect
from dflash_core.target.layer_types import FULL, SLIDING

ARCHITECTURE = "dflash"
P = f"{ARCHITECTURE}."
TARGET_LAYERS, MASK, BLOCK_SIZE = P + "target_layers", "tokenizer.ggml.mask_token_id", P + "block_size"
WINDOW, PATTERN = P + "attention.sliding_window", P + "attention.sliding_window_pattern"
CAUSAL, VALUE_LENGTH = P + "attention.causal", P + "attention.value_length"
TURNED, SECTIONS = P + "rope.dimension_count", P + "rope.dimension_sections"
RECORDED_CONFIG = "dflash_lens.config"
"""The config that an export of ours was made from, with its origins and all that GGUF has no key for."""
SCALINGS = ("linear", "yarn")
LARGEST_WHOLE = 2**31 - 1

# The fields that are stored as they are.
_WHOLE = {name: P + key for name, key in SIZE_KEYS.items()} | {
    "num_hidden_layers": P + "block_count",
    "block_size": BLOCK_SIZE,
    "mask_token_id": MASK,
    **{name: P + name for name in (*DFLASH2_SIZES, "selector_top_k")},
}
_REAL = {
    "rms_norm_eps": P + "attention.layer_norm_rms_epsilon",
    "rope_theta": P + "rope.freq_base",
    "input_embedding_scale": P + "embedding_scale",
    "output_multiplier": P + "logit_scale",
    "final_logit_softcapping": P + "final_logit_softcapping",
    "attention_value_scale": P + "attention.value_scale",
}
_PLAIN = _WHOLE | _REAL | {"hidden_act": P + "hidden_activation"}
_SCALING = {name: P + key for name, key in SCALING_KEYS.items()}
FIELD_OF = {key: name for name, key in _PLAIN.items()} | dict.fromkeys(_SCALING.values(), "rope_scaling")
FIELD_OF |= {TARGET_LAYERS: "target_layer_ids", WINDOW: "sliding_window", PATTERN: "layer_types", CAUSAL: "is_causal"}
FIELD_OF |= {VALUE_LENGTH: "head_dim", TURNED: "partial_rotary_factor", SECTIONS: "mrope_section"}
"""Every key that an export sets from the config, with its field."""
REQUIRED_KEYS = tuple(
    _PLAIN[name] for name in ("max_position_embeddings", "hidden_size", "num_hidden_layers", "rms_norm_eps")
)


@dataclass(frozen=True)
class KeyType:
    """llama.cpp converts nothing: it refuses a key of any other type."""

    types: tuple[ValueType, ...]
    is_array: bool = False

    def fits(self, value: Value) -> bool:
        return value.type in self.types and (value.count is not None) == self.is_array

    def __str__(self) -> str:
        return "an array of " * self.is_array + self.types[0].name


_WHOLE_ARRAY = (ValueType.INT32, ValueType.UINT32)
KEY_TYPES = {
    **dict.fromkeys(FIELD_OF, KeyType((ValueType.UINT32,))),
    **dict.fromkeys(
        (*_REAL.values(), *(_SCALING[name] for name in ("factor", "beta_fast", "beta_slow"))),
        KeyType((ValueType.FLOAT32,)),
    ),
    **dict.fromkeys((_PLAIN["hidden_act"], _SCALING["rope_type"]), KeyType((ValueType.STRING,))),
    **dict.fromkeys((TARGET_LAYERS, SECTIONS), KeyType(_WHOLE_ARRAY, is_array=True)),
    PATTERN: KeyType((ValueType.BOOL, *_WHOLE_ARRAY), is_array=True),
    CAUSAL: KeyType((ValueType.BOOL,)),
}


def causal_layers(config: StatedConfig) -> list[bool]:
    return [layer_mask(kind, None, config["is_causal"]).causal for kind in config["layer_types"]]


def to_metadata(config: StatedConfig, multimodal_rope: bool = False) -> dict[str, Any]:
    """Layers that differ in causality all become non-causal, which is llama.cpp's default.

    `multimodal_rope` says that the target has it. llama.cpp then expects sections that amount to plain RoPE.
    """
    plain = {
        key: config[name]
        for name, key in _PLAIN.items()
        if config[name] is not None and not (FIELDS[name].optional and config[name] == FIELDS[name].absent)
    }
    metadata = plain | {VALUE_LENGTH: config["head_dim"], CAUSAL: all(causal_layers(config))}
    if config["hidden_act"] == "silu":
        del metadata[_PLAIN["hidden_act"]]
    if ids := config["target_layer_ids"]:
        metadata[TARGET_LAYERS] = [i + 1 for i in ids]  # llama.cpp counts layer inputs.
    if SLIDING in config["layer_types"] and config["sliding_window"]:
        metadata |= {WINDOW: config["sliding_window"], PATTERN: [kind == SLIDING for kind in config["layer_types"]]}
    if (turned := int(config["head_dim"] * config["partial_rotary_factor"])) != config["head_dim"]:
        metadata[TURNED] = turned
    if multimodal_rope:
        metadata[SECTIONS] = [turned // 2, 0, 0, 0]
    if (scaling := config["rope_scaling"] or {}).get("rope_type") in SCALINGS:
        metadata |= {key: scaling[name] for name, key in _SCALING.items() if scaling.get(name) is not None}
    return {key: _as_stored(key, value) for key, value in metadata.items()}


def _as_stored(key: str, value: Any) -> Any:
    kind = KEY_TYPES[key].types[0]
    with suppress(ValueError, TypeError, OverflowError):
        if kind is ValueType.FLOAT32:
            return value_of(float(value)).content
        if kind is ValueType.UINT32 and 0 <= int(value) <= LARGEST_WHOLE:
            return int(value)
        if kind is ValueType.INT32 and max(map(abs, value)) <= LARGEST_WHOLE:
            return value
        if kind in (ValueType.BOOL, ValueType.STRING):
            return value
    raise InputError(f"{FIELD_OF[key]} is {format_value(value)}, which GGUF cannot store as {KEY_TYPES[key]}.")


def own_metadata(checkpoint: Checkpoint) -> dict[str, Any]:
    """The keys of `FIELD_OF` that a GGUF has. A whole number in the wrong type is still clear, and so is kept."""
    found = {}
    for key, value in checkpoint.gguf_values.items():
        if (wanted := KEY_TYPES.get(key)) and value.count != 0 and (value.count is not None) == wanted.is_array:
            is_text, wants_text = value.type is ValueType.STRING, ValueType.STRING in wanted.types
            is_real = value.type in (ValueType.FLOAT32, ValueType.FLOAT64)
            if is_text == wants_text and (not is_real or ValueType.FLOAT32 in wanted.types):
                found[key] = value.content
    return found


def fields_in(metadata: dict[str, Any]) -> dict[str, Any]:
    """The config's fields as llama.cpp runs this metadata, with its defaults."""
    fields = {name: metadata.get(key) for name, key in _PLAIN.items()}
    fields |= {name: None for name in _REAL if FIELDS[name].optional and not fields[name]}  # 0 switches these off.
    if heads := fields["num_attention_heads"]:
        fields["num_key_value_heads"] = fields["num_key_value_heads"] or heads
        fields["head_dim"] = fields["head_dim"] or (fields["hidden_size"] or 0) // heads
    layers = min(fields["num_hidden_layers"] or 1, 10_000)
    pattern = metadata.get(PATTERN) if metadata.get(WINDOW) else None
    kinds = [SLIDING if slides else FULL for slides in pattern or [False] * layers]
    is_causal = bool(metadata.get(CAUSAL))
    scaling = {name: metadata[key] for name, key in _SCALING.items() if key in metadata}
    return fields | {
        "hidden_act": fields["hidden_act"] or "silu",
        "target_layer_ids": [i - 1 for i in metadata.get(TARGET_LAYERS, ())] or None,
        "layer_types": kinds,
        "sliding_window": metadata[WINDOW] if pattern else None,
        "is_causal": None if all((kind == SLIDING) == is_causal for kind in kinds) else is_causal,
        "partial_rotary_factor": metadata[TURNED] / fields["head_dim"]
        if TURNED in metadata and fields["head_dim"]
        else 1,
        "rope_scaling": scaling_in_effect(scaling),
    }


def recorded_config(checkpoint: Checkpoint) -> StatedConfig | None:
    """None unless the file is an export of ours."""
    with suppress(InputError):
        if isinstance(text := checkpoint.gguf_value(RECORDED_CONFIG), str):
            recorded = read_stated(read_json(text, RECORDED_CONFIG).content)
            to_metadata(recorded)
            return recorded
    return None


def differing_fields(checkpoint: Checkpoint, config: StatedConfig) -> dict[str, Any]:
    """The fields in which a GGUF is not what an export of `config` would be, with the GGUF's values."""
    own, expected = fields_in(own_metadata(checkpoint)), fields_in(to_metadata(config))
    stated_by_either = [name for name, value in own.items() if value is not None or name in config.values]
    return {name: own[name] for name in stated_by_either if own[name] != expected[name]}


@lru_cache(8)
def config_in_metadata(checkpoint: Checkpoint) -> JsonFile:
    """The config.json that a GGUF drafter stands for. Its keys overrule a recorded config, since they are what runs."""
    kind = kind_of(checkpoint)
    if recorded := recorded_config(checkpoint):
        changes = differing_fields(checkpoint, recorded)
        if changes.keys() & {"layer_types", "is_causal"}:
            changes["is_causal"] = fields_in(own_metadata(checkpoint))["is_causal"]
        document = with_values(recorded.document, changes)
    else:
        tokens = checkpoint.gguf_values.get(TOKENS)
        name = usual_architecture(kind)
        stated = fields_in(own_metadata(checkpoint)) | {"vocab_size": tokens.count if tokens else None}
        stated["draft_vocab_size"] = next(
            (t.shape[0] for t in checkpoint.tensors if t.name == "output.weight" and t.shape), None
        )
        if kind is Kind.DSPARK:
            stated["sample_from_anchor"] = checkpoint.gguf_value(P + "sample_from_anchor") is not False
        document = with_values({"architectures": [name], "model_type": "qwen3"}, stated)
    return JsonFile(checkpoint.weight_files[0], document)
