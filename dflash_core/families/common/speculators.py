"""The speculators format, as far as every family shares it: an envelope around the layers' own config."""

from typing import Any

from dflash_core.errors import InputError
from dflash_core.families.common.fields import ORIGINS_KEY, TARGET_KEY
from dflash_core.families.common.layout import Layout, StatedConfig
from dflash_core.formatting import format_value
from dflash_core.target.target import Target

LAYER_CONFIG = "transformer_layer_config"
ENVELOPE = (LAYER_CONFIG, "speculators_config", "speculators_model_type", "speculators_version", "auto_map")
DEFAULT_DRAFT_VOCAB_SIZE = 32000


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


def speculators_faults(document: dict[str, Any], layout: Layout) -> list[str]:
    """Faults that reading a config here tolerates, but that the format's own parsers fail on."""
    layer = document[LAYER_CONFIG]
    outer, inner = layout.read(document), layout.read(layer)
    required = {"speculators_config": document, "model_type": layer}
    required = {key: document for key in ("mask_token_id",) if key in layout.fields} | required
    return [
        *(f"It has no {key} where the format keeps it." for key, part in required.items() if part.get(key) is None),
        *(f"{name} is null." for name in outer.nulls if name in ("block_size", "tie_word_embeddings")),
        *(f"{LAYER_CONFIG}.{place} is null." for place in inner.nulls.values()),
        *(message for part in (outer, inner) for message in (part.unreadable | part.mistyped).values()),
    ]


def enveloped(
    kind: str, config: StatedConfig, target: Target, outer: dict[str, Any], layer: dict[str, Any]
) -> dict[str, Any]:
    ours = {key: value for key, value in config.document.items() if key in (ORIGINS_KEY, TARGET_KEY)}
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
