"""EAGLE-3 as GGUF. llama.cpp has only the Llama layer, with three taps."""

from collections.abc import Iterator
from typing import Any

from dflash_core.families.common.drafter import DrafterFiles
from dflash_core.families.common.gguf_layout import SWITCH, WHOLE, GgufLayout, Key, Loss
from dflash_core.families.common.layout import StatedConfig
from dflash_core.families.eagle3.layout import EAGLE3_CLASSES
from dflash_core.families.kind import Kind
from dflash_core.formatting import format_value
from dflash_core.target.layer_types import SLIDING

TAPS = 3
TARGET_WIDTH = "eagle3.target_hidden_size"


class Eagle3Gguf(GgufLayout):
    architecture = "eagle3"

    def own_keys(self) -> dict[str, Key]:
        return {
            TARGET_WIDTH: Key("target_hidden_size", WHOLE, is_plain=False),
            self.key("norm_before_residual"): Key("norm_before_residual", SWITCH),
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
        }

    def losses(self, drafter: DrafterFiles, config: StatedConfig) -> Iterator[Loss]:
        yield from super().losses(drafter, config)
        if (taps := len(config["target_layer_ids"] or ())) not in (0, TAPS):
            yield Loss("target_layer_ids", f"llama.cpp's EAGLE-3 reads {TAPS} layers, not {taps}.", is_fatal=True)
        unusual = {name: config[name] for name in ("attention_bias", "norm_output", "norm_before_fc", "fc_norm")} | {
            "model_type": config["model_type"] not in (None, "llama"),
            "hidden_act": config["hidden_act"] != "silu",
            "layer_types": SLIDING in config["layer_types"],
            "num_hidden_layers": config["num_hidden_layers"] != 1,
            "partial_rotary_factor": config["partial_rotary_factor"] != 1,
        }
        for name in (name for name, holds in unusual.items() if holds):
            message = f"No GGUF is known to hold an EAGLE-3 drafter whose {name} is {format_value(config[name])}."
            yield Loss(name, message, is_fatal=True, is_certain=False)
