"""A DFlash config as GGUF metadata, and what of it GGUF cannot express."""

from collections.abc import Iterator
from typing import Any

from dflash_core.checkpoint.listing import MASK_EMBEDDING_FILE
from dflash_core.checkpoint.metadata import ValueType
from dflash_core.checkpoint.table import index_ranges
from dflash_core.families.base.drafter import DrafterFiles
from dflash_core.families.base.gguf_layout import REAL, SWITCH, TEXT, WHOLE, WHOLE_ARRAY, GgufLayout, Key, KeyType, Loss
from dflash_core.families.base.layout import StatedConfig
from dflash_core.families.dflash.fields import DFLASH2_SIZES, usual_architecture
from dflash_core.families.dflash.spec import layer_mask
from dflash_core.families.kind import Kind
from dflash_core.formatting import format_value
from dflash_core.target.layer_types import FULL, SLIDING

ARCHITECTURE = "dflash"
P = f"{ARCHITECTURE}."
MASK, BLOCK_SIZE, ACTIVATION = "tokenizer.ggml.mask_token_id", P + "block_size", P + "hidden_activation"
WINDOW, PATTERN = P + "attention.sliding_window", P + "attention.sliding_window_pattern"
CAUSAL, SECTIONS = P + "attention.causal", P + "rope.dimension_sections"
ACTIVATIONS = ("silu", "gelu", "gelu_pytorch_tanh")


def causal_layers(config: StatedConfig) -> list[bool]:
    return [layer_mask(kind, None, config["is_causal"]).causal for kind in config["layer_types"]]


class DFlashGguf(GgufLayout):
    architecture = ARCHITECTURE

    def own_keys(self) -> dict[str, Key]:
        return {
            BLOCK_SIZE: Key("block_size", WHOLE),
            MASK: Key("mask_token_id", WHOLE),
            **{P + name: Key(name, WHOLE) for name in (*DFLASH2_SIZES, "selector_top_k")},
            P + "embedding_scale": Key("input_embedding_scale", REAL),
            P + "logit_scale": Key("output_multiplier", REAL),
            P + "final_logit_softcapping": Key("final_logit_softcapping", REAL),
            P + "attention.value_scale": Key("attention_value_scale", REAL),
            ACTIVATION: Key("hidden_act", TEXT),
            WINDOW: Key("sliding_window", WHOLE, is_plain=False),
            PATTERN: Key("layer_types", KeyType((ValueType.BOOL, *WHOLE_ARRAY.types), is_array=True), is_plain=False),
            CAUSAL: Key("is_causal", SWITCH, is_plain=False),
            SECTIONS: Key("mrope_section", WHOLE_ARRAY, is_plain=False),
        }

    def identity(self, kind: Kind) -> dict[str, Any]:
        return {"architectures": [usual_architecture(kind)], "model_type": "qwen3"}

    def required_keys(self, metadata: dict[str, Any]) -> list[str]:
        return [*super().required_keys(metadata), *([PATTERN] if metadata.get(WINDOW) else [])]

    def values_of(self, config: StatedConfig, multimodal_rope: bool) -> dict[str, Any]:
        """Layers that differ in causality all become non-causal, which is llama.cpp's default.

        Beside a target with multimodal RoPE, llama.cpp expects sections that amount to plain RoPE.
        """
        metadata = super().values_of(config, multimodal_rope) | {CAUSAL: all(causal_layers(config))}
        if config["hidden_act"] == "silu":
            del metadata[ACTIVATION]
        if SLIDING in config["layer_types"] and config["sliding_window"]:
            metadata |= {WINDOW: config["sliding_window"], PATTERN: [kind == SLIDING for kind in config["layer_types"]]}
        if multimodal_rope:
            metadata[SECTIONS] = [int(config["head_dim"] * config["partial_rotary_factor"]) // 2, 0, 0, 0]
        return metadata

    def fields_in(self, metadata: dict[str, Any]) -> dict[str, Any]:
        fields = super().fields_in(metadata)
        layers = min(fields["num_hidden_layers"] or 1, 10_000)
        pattern = metadata.get(PATTERN) if metadata.get(WINDOW) else None
        kinds = [SLIDING if slides else FULL for slides in pattern or [False] * layers]
        is_causal = bool(metadata.get(CAUSAL))
        return fields | {
            "hidden_act": fields["hidden_act"] or "silu",
            "layer_types": kinds,
            "sliding_window": metadata[WINDOW] if pattern else None,
            "is_causal": None if all((kind == SLIDING) == is_causal for kind in kinds) else is_causal,
        }

    def losses(self, drafter: DrafterFiles, config: StatedConfig) -> Iterator[Loss]:
        if len(set(causal := causal_layers(config))) > 1:
            layers = index_ranges([i for i, is_causal in enumerate(causal) if is_causal])
            yield Loss(
                "is_causal",
                f"GGUF has one causal switch for all layers, but here only some are causal ({layers}). In llama.cpp "
                "they all see their whole block.",
            )
        yield from super().losses(drafter, config)
        if drafter.has_mask_embedding:
            message = f"{MASK_EMBEDDING_FILE} is a pickle, which is never opened here, so the GGUF goes without it."
            yield Loss("mask_token_id", message)
        loses_anchor = config["sample_from_anchor"] and P + "sample_from_anchor" not in self.keys
        activation = config["hidden_act"]
        unsupported = {
            "attention_bias": (config["attention_bias"], "attention biases"),
            "sample_from_anchor": (loses_anchor, "a block that drafts from its anchor"),
            "is_neox_style": (not config["is_neox_style"], "RoPE that pairs neighbours"),
            "hidden_act": (activation not in ACTIVATIONS, f"the activation {format_value(activation)}"),
        }
        for field, (holds, what) in unsupported.items():
            if holds and drafter.kind.is_modelled:
                yield Loss(field, f"A DFlash GGUF cannot express {what}.", is_fatal=True)
