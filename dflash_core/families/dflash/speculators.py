"""Trainers' config formats, to and from the authors' layout. The speculators format's layer ids are one higher."""

from typing import Any

from dflash_core.errors import InputError
from dflash_core.families.common.fields import AUX_LAYER_IDS, ORIGINS_KEY
from dflash_core.families.common.layout import is_dspark, read_stated, with_values
from dflash_core.families.dflash.fields import DFLASH2_SIZES, FIELDS, VARIANT_ARCHITECTURES, is_modelled_architecture
from dflash_core.formatting import format_value
from dflash_core.parsing.values import flag, mapping
from dflash_core.target.layer_types import FULL, SLIDING

DEFAULT_BLOCK_SIZE = 8
DEFAULT_DRAFT_VOCAB_SIZE = 32000
_ENVELOPE = (
    "transformer_layer_config", "speculators_config", "speculators_model_type", "speculators_version", "auto_map",
    "aux_hidden_state_layer_ids", "sliding_window_non_causal", "target_hidden_size",
)  # fmt: skip
_TOP_LEVEL = (
    "architectures", "dtype", "tie_word_embeddings", "block_size", "mask_token_id", "sample_from_anchor",
    *DFLASH2_SIZES, "selector_top_k", "input_embedding_scale", "output_multiplier", "final_logit_softcapping",
)  # fmt: skip
_DSPARK_KEYS = ("markov_rank", "markov_head_type", "enable_confidence_head", "confidence_head_with_markov")
_ARCHITECTURES = {"dflash": "DFlashDraftModel", "dflash2": "DFlash2DraftModel"} | VARIANT_ARCHITECTURES
_NOT_IN_A_LAYER = ("dflash_config", "target_layer_ids", AUX_LAYER_IDS, "num_target_layers", "is_causal", "auto_map")


def is_speculators(document: dict[str, Any]) -> bool:
    return "transformer_layer_config" in document or "speculators_model_type" in document


def is_torchspecs(document: dict[str, Any]) -> bool:
    return "target_num_hidden_layers" in document


def _from_torchspec(document: dict[str, Any]) -> dict[str, Any]:
    """Its num_target_layers counts the taps, and its model type is the trainer's own."""
    plain = {key: value for key, value in document.items() if key != "target_num_hidden_layers"}
    model_type = {"model_type": "qwen3"} if document.get("model_type") == "dflash" else {}
    return plain | model_type | {"num_target_layers": document["target_num_hidden_layers"]}


def as_authors_layout(document: dict[str, Any]) -> dict[str, Any]:
    """Any config in the authors' layout. Keys that we do not know are kept."""
    if is_torchspecs(document):
        return _from_torchspec(document)
    if not is_speculators(document):
        return document
    kind = str(document.get("speculators_model_type") or "dflash")
    is_dflash2 = kind == "dflash2"
    layer = _read(document, "transformer_layer_config", mapping, None)
    non_causal = _read(document, "sliding_window_non_causal", flag, is_dflash2)
    ids = _read(document, "aux_hidden_state_layer_ids", FIELDS["target_layer_ids"].read, [])
    merged = layer | {key: value for key, value in document.items() if key not in _ENVELOPE}
    stated = read_stated(merged)
    values = {name: value for name, value in stated.values.items() if name not in stated.mistyped}
    values |= {
        "architectures": [_ARCHITECTURES[kind]] if kind in _ARCHITECTURES else stated["architectures"] or [kind],
        "model_type": "qwen3",
        "is_causal": False if non_causal and SLIDING in stated["layer_types"] else None,
    }
    values = {"architectures": values.pop("architectures")} | values  # What sample_from_anchor means depends on it.
    values["sample_from_anchor"] = document.get("sample_from_anchor") is True
    values |= {name: None for name in stated.nulls if name not in values}  # The format writes null for "not set".
    if "block_size" not in merged:
        values["block_size"] = DEFAULT_BLOCK_SIZE
    if "draft_vocab_size" not in merged:
        values["draft_vocab_size"] = DEFAULT_DRAFT_VOCAB_SIZE
    if ids:
        values["target_layer_ids"] = [i - 1 for i in ids]
    values.pop("use_sliding_window", None)  # The format slides wherever layer_types says so.
    return with_values(merged, values)


def _read(document: dict[str, Any], key: str, read: Any, absent: Any) -> Any:
    if document.get(key) is None and absent is not None:
        return absent
    try:
        return read(document.get(key))
    except ValueError as expected:
        found = format_value(document.get(key))
        raise InputError(f"In this speculators config, {key} is {found}, but must be {expected}.") from None


def speculators_faults(document: dict[str, Any]) -> list[str]:
    """Faults that `as_authors_layout` tolerates, but that the format's own parsers fail on."""
    layer = document["transformer_layer_config"]
    outer, inner = read_stated(document), read_stated(layer)
    required = {"mask_token_id": document, "speculators_config": document, "model_type": layer}
    return [
        *(f"It has no {key} where the format keeps it." for key, part in required.items() if part.get(key) is None),
        *(f"{name} is null." for name in outer.nulls if name in ("block_size", "tie_word_embeddings")),
        *(f"transformer_layer_config.{place} is null." for place in inner.nulls.values()),
        *(message for part in (outer, inner) for message in (part.unreadable | part.mistyped).values()),
    ]


def misplaced_layer_settings(document: dict[str, Any]) -> list[str]:
    """Top-level settings that differ from those in transformer_layer_config, which are the ones that vLLM runs."""
    outer, inner = read_stated(document), read_stated(document["transformer_layer_config"])
    harmless = (*_TOP_LEVEL, "draft_vocab_size", "num_target_layers", "bos_token_id", "eos_token_id", "pad_token_id")
    return [name for name in outer.values if name not in (*harmless, "model_type") and outer[name] != inner[name]]


def to_speculators(document: dict[str, Any], verifier: str, verifier_architectures: list[str]) -> dict[str, Any]:
    """A complete config in the authors' layout, as speculators and vLLM read it."""
    stated = read_stated(document)
    kind = "dspark" if is_dspark(document) else "dflash2" if stated["selector_rank"] else "dflash"
    if kind != "dspark" and not all(map(is_modelled_architecture, stated["architectures"] or ())):
        raise InputError(
            f"The speculators format would turn {format_value(stated['architectures'])} into plain DFlash."
        )
    outer = {key: document[key] for key in (*_DSPARK_KEYS, ORIGINS_KEY) if key in document}
    known = {place.removeprefix("dflash_config.") for setting in FIELDS.values() for place in setting.places}
    unknown = {key: value for key, value in (document.get("dflash_config") or {}).items() if key not in known}
    layer = {k: v for k, v in document.items() if k not in (*_TOP_LEVEL, *_NOT_IN_A_LAYER, *outer, "draft_vocab_size")}
    proposal = {"proposal_type": "greedy", "speculative_tokens": stated.drafts}
    return {
        **unknown,
        **{name: stated.values[name] for name in _TOP_LEVEL if name in stated.values},
        "speculators_model_type": kind,
        "aux_hidden_state_layer_ids": [i + 1 for i in stated["target_layer_ids"]],
        "draft_vocab_size": stated["draft_vocab_size"] or stated["vocab_size"],
        "sliding_window_non_causal": _non_causal(stated["layer_types"], stated["is_causal"]),
        "speculators_config": {
            "algorithm": kind,
            "default_proposal_method": "greedy",
            "proposal_methods": [proposal],
            "verifier": {"name_or_path": verifier, "architectures": verifier_architectures},
        },
        "transformer_layer_config": layer,
        **outer,
    }


def _non_causal(layer_types: list[str], is_causal: bool | None) -> bool:
    return SLIDING not in layer_types if is_causal is None else not is_causal


def speculators_mask_warning(document: dict[str, Any]) -> str | None:
    """vLLM applies the format's one causality switch to every layer, full ones too."""
    stated = read_stated(document)
    if stated["is_causal"] is None and set(stated["layer_types"]) == {FULL, SLIDING}:
        return (
            "The speculators format cannot express this drafter's masks as vLLM will run them: its sliding layers are "
            "causal and its full layers are not, but vLLM makes every layer causal. Serve the dflash format instead."
        )
    return None
