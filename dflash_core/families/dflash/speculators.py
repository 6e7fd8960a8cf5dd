"""Trainers' config formats, to and from the authors' layout. The speculators format's layer ids are one higher."""

from typing import Any

from dflash_core.families.base.fields import AUX_LAYER_IDS
from dflash_core.families.base.layout import Layout, StatedConfig
from dflash_core.families.base.speculators import (
    ENVELOPE,
    LAYER_CONFIG,
    enveloped,
    is_speculators,
    read_key,
)
from dflash_core.families.dflash.fields import DFLASH2_SIZES, FIELDS, VARIANT_ARCHITECTURES, D
from dflash_core.parsing.values import flag, mapping
from dflash_core.target.layer_types import SLIDING
from dflash_core.target.target import Target

DEFAULT_BLOCK_SIZE = 8
NON_CAUSAL = "sliding_window_non_causal"
_ENVELOPE = (*ENVELOPE, "aux_hidden_state_layer_ids", NON_CAUSAL, "target_hidden_size")
_TOP_LEVEL = (
    "architectures", "dtype", "tie_word_embeddings", "block_size", "mask_token_id", "sample_from_anchor",
    *DFLASH2_SIZES, "selector_top_k", "input_embedding_scale", "output_multiplier", "final_logit_softcapping",
)  # fmt: skip
_ARCHITECTURES = {"dflash": "DFlashDraftModel", "dflash2": "DFlash2DraftModel"} | VARIANT_ARCHITECTURES
_NOT_IN_A_LAYER = ("dflash_config", "target_layer_ids", AUX_LAYER_IDS, "num_target_layers", "is_causal")


def is_torchspecs(document: dict[str, Any]) -> bool:
    return "target_num_hidden_layers" in document


def _from_torchspec(document: dict[str, Any]) -> dict[str, Any]:
    """Its num_target_layers counts the taps, and its model type is the trainer's own."""
    plain = {key: value for key, value in document.items() if key != "target_num_hidden_layers"}
    model_type = {"model_type": "qwen3"} if document.get("model_type") == "dflash" else {}
    return plain | model_type | {"num_target_layers": document["target_num_hidden_layers"]}


def as_authors_layout(document: dict[str, Any], layout: Layout) -> dict[str, Any]:
    """Any config in the authors' layout. Keys that we do not know are kept."""
    if is_torchspecs(document):
        return _from_torchspec(document)
    if not is_speculators(document):
        return document
    kind = str(document.get("speculators_model_type") or "dflash")
    layer = read_key(document, LAYER_CONFIG, mapping, None)
    non_causal = read_key(document, NON_CAUSAL, flag, kind != "dspark")  # As vLLM reads a file without the key.
    ids = read_key(document, "aux_hidden_state_layer_ids", FIELDS["target_layer_ids"].read, [])
    merged = layer | {key: value for key, value in document.items() if key not in _ENVELOPE}
    stated = layout.read(merged)
    values = {name: value for name, value in stated.values.items() if name not in stated.mistyped}
    values |= {
        "architectures": [_ARCHITECTURES[kind]] if kind in _ARCHITECTURES else stated["architectures"] or [kind],
        "model_type": "qwen3",
        "is_causal": False if non_causal and SLIDING in stated["layer_types"] else None,
    }
    values["sample_from_anchor"] = document.get("sample_from_anchor") is True
    values |= {name: None for name in stated.nulls if name not in values}  # The format writes null for "not set".
    if "block_size" not in merged:
        values["block_size"] = DEFAULT_BLOCK_SIZE
    if ids:
        values["target_layer_ids"] = [i - 1 for i in ids]
    values.pop("use_sliding_window", None)  # The format slides wherever layer_types says so.
    return layout.with_values(merged, values)


def misplaced_layer_settings(document: dict[str, Any], layout: Layout) -> list[str]:
    """Top-level settings that differ from those in transformer_layer_config, which are the ones that vLLM runs."""
    outer, inner = layout.read(document), layout.read(document[LAYER_CONFIG])
    harmless = (
        *_top_level(layout),
        "draft_vocab_size",
        "num_target_layers",
        "bos_token_id",
        "eos_token_id",
        "pad_token_id",
    )
    return [name for name in outer.values if name not in (*harmless, "model_type") and outer[name] != inner[name]]


def _non_causal(layer_types: list[str], is_causal: bool | None) -> bool:
    return SLIDING not in layer_types if is_causal is None else not is_causal


def _top_level(layout: Layout) -> list[str]:
    """The format keeps there whatever a family adds to DFlash too."""
    return [*_TOP_LEVEL, *(name for name in layout.fields if name not in FIELDS)]


def block_speculators_config(kind: str, config: StatedConfig, target: Target) -> dict[str, Any]:
    """A complete config in the authors' layout, as speculators and vLLM read it."""
    document, top_level = config.document, _top_level(config.layout)
    known = {place.removeprefix(D) for setting in config.fields.values() for place in setting.places}
    outer = {
        **{key: value for key, value in (document.get("dflash_config") or {}).items() if key not in known},
        **{name: config.values[name] for name in top_level if name in config.values},
        **({"sample_from_anchor": True} if config["sample_from_anchor"] else {}),
        "aux_hidden_state_layer_ids": [i + 1 for i in config["target_layer_ids"]],
        NON_CAUSAL: _non_causal(config["layer_types"], config["is_causal"]),
    }
    layer = {key: value for key, value in document.items() if key not in (*top_level, *_NOT_IN_A_LAYER)}
    return enveloped(kind, config, target, outer, layer)
