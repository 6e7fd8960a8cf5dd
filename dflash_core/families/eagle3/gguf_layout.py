"""EAGLE-3 as GGUF. llama.cpp has only the Llama layer, with three taps."""

from collections.abc import Iterator
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.families.base.drafter import DrafterFiles
from dflash_core.families.base.gguf_layout import SWITCH, WHOLE, GgufLayout, Key, Loss
from dflash_core.families.base.layout import StatedConfig
from dflash_core.families.eagle3.layout import EAGLE3_CLASSES
from dflash_core.families.gguf.rope_factors import (
    LLAMA3,
    OTHER_FACTORS,
    gives_factors,
    llama3_factors,
    scaling_of_factors,
    stored_factors,
)
from dflash_core.families.kind import Kind
from dflash_core.formatting import format_value
from dflash_core.target.layer_types import SLIDING

TAPS = 3
USUAL_THETA = 10_000
TARGET_WIDTH = "eagle3.target_hidden_size"


class Eagle3Gguf(GgufLayout):
    architecture = "eagle3"
    scalings = (*GgufLayout.scalings, LLAMA3, OTHER_FACTORS)

    def own_keys(self) -> dict[str, Key]:
        return {
            TARGET_WIDTH: Key("target_hidden_size", WHOLE, is_plain=False),
            self.key("norm_before_residual"): Key("norm_before_residual", SWITCH),
            self.key("norm_before_fc"): Key("norm_before_fc", SWITCH),
        }

    def identity(self, kind: Kind) -> dict[str, Any]:
        return {"architectures": [EAGLE3_CLASSES["llama"]], "model_type": "llama"}

    def pairs_neighbours(self, plain_name: str) -> bool:
        return plain_name.endswith(("q_proj.weight", "k_proj.weight"))

    def required_keys(self, metadata: dict[str, Any]) -> list[str]:
        return [*super().required_keys(metadata), self.target_layers, TARGET_WIDTH]

    def values_of(self, config: StatedConfig, multimodal_rope: bool) -> dict[str, Any]:
        width = config["target_hidden_size"] or config["hidden_size"]
        return super().values_of(config, multimodal_rope) | {TARGET_WIDTH: width}

    def fields_in(self, metadata: dict[str, Any]) -> dict[str, Any]:
        fields, width = super().fields_in(metadata), metadata.get(TARGET_WIDTH)
        return fields | {
            "target_hidden_size": None if width == fields["hidden_size"] else width,
            "norm_before_residual": bool(fields["norm_before_residual"]),
            "norm_before_fc": bool(fields["norm_before_fc"]),
        }

    def rope_factors(self, config: StatedConfig, source: Checkpoint) -> list[float]:
        kind = (scaling := config["rope_scaling"] or {}).get("rope_type")
        if kind == LLAMA3:
            return llama3_factors(scaling, config["rope_theta"], config["head_dim"])
        return (stored_factors(source) or []) if kind == OTHER_FACTORS else []

    def fields_in_tensors(self, checkpoint: Checkpoint) -> dict[str, Any]:
        factors = stored_factors(checkpoint)
        scaling = {} if factors is None else {"rope_scaling": scaling_of_factors(factors, self._theta(checkpoint))}
        return super().fields_in_tensors(checkpoint) | scaling

    def differing_fields(self, checkpoint: Checkpoint, config: StatedConfig) -> dict[str, Any]:
        found, scaling = super().differing_fields(checkpoint, config), config["rope_scaling"] or {}
        if (factors := stored_factors(checkpoint)) is None:
            return {"rope_scaling": None} | found if scaling.get("rope_type") == LLAMA3 else found
        own = scaling_of_factors(factors, theta := self._theta(checkpoint))
        return found if own == scaling or gives_factors(scaling, theta, factors) else found | {"rope_scaling": own}

    def _theta(self, checkpoint: Checkpoint) -> float:
        return float(self.fields_in(self.own_metadata(checkpoint))["rope_theta"] or USUAL_THETA)

    def losses(self, drafter: DrafterFiles, config: StatedConfig) -> Iterator[Loss]:
        yield from super().losses(drafter, config)
        if (taps := len(config["target_layer_ids"] or ())) not in (0, TAPS):
            yield Loss("target_layer_ids", f"llama.cpp's EAGLE-3 reads {TAPS} layers, not {taps}.", is_fatal=True)
        unusual = {name: config[name] for name in ("attention_bias", "norm_output", "fc_norm")} | {
            "model_type": config["model_type"] not in (None, "llama"),
            "hidden_act": config["hidden_act"] != "silu",
            "layer_types": SLIDING in config["layer_types"],
            "num_hidden_layers": config["num_hidden_layers"] != 1,
            "partial_rotary_factor": config["partial_rotary_factor"] != 1,
        }
        for name in (name for name, holds in unusual.items() if holds):
            message = f"No GGUF is known to hold an EAGLE-3 drafter whose {name} is {format_value(config[name])}."
            yield Loss(name, message, is_fatal=True, is_certain=False)
