"""What a DFlash drafter may have that GGUF cannot express."""

from collections.abc import Iterator
from dataclasses import dataclass

from dflash_core.checkpoint.listing import MASK_EMBEDDING_FILE
from dflash_core.checkpoint.table import index_ranges
from dflash_core.families.common.drafter import DrafterFiles
from dflash_core.families.common.gguf_layout import SCALINGS, causal_layers
from dflash_core.families.common.layout import StatedConfig
from dflash_core.formatting import format_value

ACTIVATIONS = ("silu", "gelu", "gelu_pytorch_tanh")


@dataclass(frozen=True)
class Loss:
    field: str
    message: str
    is_fatal: bool = False
    """The drafter would be useless without it, so no GGUF is written."""


def lost_in_gguf(drafter: DrafterFiles, config: StatedConfig) -> Iterator[Loss]:
    if len(set(causal := causal_layers(config))) > 1:
        layers = index_ranges([i for i, is_causal in enumerate(causal) if is_causal])
        yield Loss(
            "is_causal",
            f"GGUF has one causal switch for all layers, but here only some are causal ({layers}). In llama.cpp they "
            "all see their whole block.",
        )
    if (scaling := config["rope_scaling"]) and scaling["rope_type"] not in SCALINGS:
        kind = format_value(scaling["rope_type"])
        yield Loss("rope_scaling", f"A GGUF drafter has no RoPE scaling of type {kind}, so llama.cpp runs plain RoPE.")
    if drafter.has_mask_embedding:
        message = f"{MASK_EMBEDDING_FILE} is a pickle, which is never opened here, so the GGUF goes without it."
        yield Loss("mask_token_id", message)
    unsupported = {
        "attention_bias": (config["attention_bias"], "attention biases"),
        "sample_from_anchor": (config["sample_from_anchor"], "a block that drafts from its anchor"),
        "is_neox_style": (not config["is_neox_style"], "RoPE that pairs neighbours"),
        "hidden_act": (config["hidden_act"] not in ACTIVATIONS, f"the activation {format_value(config['hidden_act'])}"),
    }
    for field, (holds, what) in unsupported.items():
        if holds and drafter.kind.is_modelled:
            yield Loss(field, f"A DFlash GGUF cannot express {what}.", is_fatal=True)
