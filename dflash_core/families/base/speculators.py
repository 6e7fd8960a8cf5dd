"""The speculators format, as far as every family shares it: an envelope around the layers' own config."""

from typing import Any

from dflash_core.errors import InputError
from dflash_core.families.base.fields import OUR_KEYS
from dflash_core.families.base.layout import StatedConfig
from dflash_core.formatting import format_value
from dflash_core.parsing.dotted import find, has
from dflash_core.target.target import Target

LAYER_CONFIG = "transformer_layer_config"
ENVELOPE = (LAYER_CONFIG, "speculators_config", "speculators_model_type", "speculators_version", "auto_map")
_LAYER_KEYS = (
    "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "hidden_act", "rms_norm_eps",
    "vocab_size",
)  # fmt: skip


def is_speculators(document: dict[str, Any]) -> bool:
    return "transformer_layer_config" in document or "speculators_model_type" in document


def read_key(document: dict[str, Any], key: str, read: Any, absent: Any) -> Any:
    if document.get(key) is None and absent is not None:
        return absent
    try:
        return read(document.get(key))
    except ValueError as expected:
        found = format_value(document.get(key))
        raise InputError(f"In this speculators config, {key} is {found}, but must be {expected}.") from None


def speculators_faults(document: dict[str, Any]) -> list[str]:
    """What reading a config here tolerates, and vLLM fails on. It has no defaults for a layer in this format."""
    kind, ids = document.get("speculators_model_type"), document.get("aux_hidden_state_layer_ids")
    has_block = kind in ("dflash", "dflash2", "dspark")
    outer = ["speculators_config", *(["mask_token_id"] if has_block and kind != "dspark" else [])]
    inner = [*_LAYER_KEYS, *(("num_key_value_heads", "max_position_embeddings") if has_block else ())]
    lacking = [key for key in outer if document.get(key) is None]
    lacking += [f"{LAYER_CONFIG}.{key}" for key in inner if document[LAYER_CONFIG].get(key) is None]
    faults = [f"It has no {key}." for key in lacking]
    if has(document, theta := f"{LAYER_CONFIG}.rope_parameters.rope_theta") and find(document, theta) is None:
        faults.append(f"{theta} is null.")
    if not isinstance(kind, str):
        faults.append(f"speculators_model_type is {format_value(kind)}, but must name the method.")
    if has_block and not (isinstance(ids, list) and all(type(i) in (int, float) for i in ids)):
        faults.append(f"aux_hidden_state_layer_ids is {format_value(ids)}, but must list numbers.")
    return faults


def enveloped(
    kind: str, config: StatedConfig, target: Target, outer: dict[str, Any], layer: dict[str, Any]
) -> dict[str, Any]:
    ours = {key: value for key, value in config.document.items() if key in OUR_KEYS}
    return {
        **outer,
        "speculators_model_type": kind,
        "draft_vocab_size": config["draft_vocab_size"] or config["vocab_size"],
        "speculators_config": {
            "algorithm": kind,
            "default_proposal_method": "greedy",
            "proposal_methods": [{"proposal_type": "greedy", "speculative_tokens": config.drafts}],
            "verifier": {"name_or_path": target.checkpoint.location, "architectures": target.architectures},
        },
        LAYER_CONFIG: {
            key: value for key, value in layer.items() if key not in (*ours, "draft_vocab_size", "auto_map")
        },
        **ours,
    }
