"""An EAGLE-3 config in the layout of its authors and SpecForge, to and from the speculators format."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from dflash_core.families.common.fields import AUX_LAYER_IDS, TRANSFORMER_FIELDS, UNUSED_FIELDS, Field, by_name
from dflash_core.families.common.layout import Layout, StatedConfig
from dflash_core.families.common.spec import Spec
from dflash_core.families.common.speculators import (
    DEFAULT_DRAFT_VOCAB_SIZE,
    ENVELOPE,
    LAYER_CONFIG,
    enveloped,
    read_key,
)
from dflash_core.parsing.values import flag, list_of, mapping, one_of, size, whole
from dflash_core.target.layer_types import FULL, SLIDING
from dflash_core.target.target import Target

EAGLE3_CLASSES = {"llama": "LlamaForCausalLMEagle3", "qwen3": "Eagle3Qwen3ForCausalLM"}
"""By model_type. Qwen3's layer adds q_norm and k_norm."""
VLLM_CLASSES = ("Eagle3LlamaForCausalLM", "LlamaForCausalLM")
"""Other names for the Llama layer, which vLLM knows. The authors' own configs have the last."""
NESTED_IDS = f"eagle_config.{AUX_LAYER_IDS}"
SWITCHES = ("norm_before_residual", "norm_before_fc", "fc_norm", "norm_output")
_LLAMAS_DEFAULTS = {"intermediate_size": 11008, "vocab_size": 32000, "max_position_embeddings": 2048}


class Eagle3Layout(Layout):
    fields = by_name(
        *(replace(each, absent=_LLAMAS_DEFAULTS.get(each.name, each.absent)) for each in TRANSFORMER_FIELDS),
        Field(
            "target_layer_ids",
            list_of(whole),
            "The target layers whose outputs the drafter reads, counted from 0.",
            written=(NESTED_IDS, AUX_LAYER_IDS),
        ),
        Field("target_hidden_size", size, "The target's width, if it is not the drafter's.", optional=True),
        Field("norm_before_residual", flag, "Whether the residual stream starts from the normed state.", False),
        Field("norm_output", flag, "Whether the next draft reads the state after the last norm.", False, optional=True),
        Field(
            "norm_before_fc",
            flag,
            "Whether the joined taps are normed before fc.",
            False,
            also=("eagle_config.norm_before_fc",),
            optional=True,
        ),
        Field("fc_norm", flag, "Whether each tap is normed on its own before fc.", False, optional=True),
        Field("layer_types", list_of(one_of(FULL, SLIDING)), "Whether the layer sees all context.", optional=True),
        Field("sliding_window", size, "How many tokens back a sliding layer sees.", optional=True),
        *UNUSED_FIELDS,
    )
    sections = ("eagle_config",)
    meaningful_absence = (*Layout.meaningful_absence, "rope_theta", "norm_before_residual", "norm_output")

    def implied(self, stated: StatedConfig) -> dict[str, Any]:
        """LlamaConfig derives these two where a file leaves them out."""
        values = stated.values
        if not {"hidden_size", "num_attention_heads"} <= values.keys() or values.get("model_type") == "qwen3":
            return {}
        heads = values["num_attention_heads"]
        derived = {"head_dim": max(1, values["hidden_size"] // heads), "num_key_value_heads": heads}
        return {name: value for name, value in derived.items() if name not in values}

    def with_values(self, document: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
        changed = super().with_values(document, values)
        if values.get("target_layer_ids"):  # SpecForge writes the two together.
            changed["eagle_config"].setdefault("use_aux_hidden_state", True)
        return changed


EAGLE3_LAYOUT = Eagle3Layout()


@dataclass(frozen=True, kw_only=True)
class Eagle3Spec(Spec):
    layer_types: tuple[str, ...] = (FULL,)
    norm_before_residual: bool = False
    norm_output: bool = False
    norm_before_fc: bool = False
    fc_norm: bool = False


def from_speculators(document: dict[str, Any]) -> dict[str, Any]:
    """Where the format leaves out norm_before_residual, vLLM takes it as true."""
    outer = {key: value for key, value in document.items() if key not in ENVELOPE and value is not None}
    own = {name: outer[name] for name in (*SWITCHES, "draft_vocab_size", AUX_LAYER_IDS) if name in outer}
    defaults = {"norm_before_residual": True, "draft_vocab_size": DEFAULT_DRAFT_VOCAB_SIZE}
    merged = defaults | outer | read_key(document, LAYER_CONFIG, mapping, None) | own
    kind, stated = document.get("speculators_model_type") or "eagle3", EAGLE3_LAYOUT.read(merged)
    usual = EAGLE3_CLASSES.get(stated["model_type"] or "llama") if kind == "eagle3" else None
    values = {"architectures": [usual] if usual else document.get("architectures") or [str(kind)]}
    values |= {name: stated[name] for name in ("target_layer_ids",) if name in stated.values}
    return EAGLE3_LAYOUT.with_values(merged, values)


def eagle3_speculators_config(config: StatedConfig, target: Target) -> dict[str, Any]:
    outer = {
        "architectures": ["Eagle3DraftModel"],
        **{name: config[name] for name in (*SWITCHES, "dtype", "target_hidden_size") if config[name] is not None},
        AUX_LAYER_IDS: [i + 1 for i in config["target_layer_ids"]],
    }
    layer = {key: value for key, value in config.document.items() if key not in (*outer, "eagle_config")}
    return enveloped("eagle3", config, target, outer, layer)
