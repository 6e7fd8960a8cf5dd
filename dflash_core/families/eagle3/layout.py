"""An EAGLE-3 config in the layout of its authors and SpecForge, to and from the speculators format."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from dflash_core.families.base.fields import AUX_LAYER_IDS, SIZES, TRANSFORMER_FIELDS, UNUSED_FIELDS, Field, by_name
from dflash_core.families.base.layout import Layout, StatedConfig
from dflash_core.families.base.spec import Spec
from dflash_core.families.base.speculators import ENVELOPE, LAYER_CONFIG, enveloped, read_key
from dflash_core.parsing.values import depth, flag, list_of, mapping, one_of, size, whole
from dflash_core.target.layer_types import FULL, SLIDING
from dflash_core.target.target import Target

EAGLE3_CLASSES = {"llama": "LlamaForCausalLMEagle3", "qwen3": "Eagle3Qwen3ForCausalLM"}
"""By model_type. Qwen3's layer adds q_norm and k_norm."""
VLLM_CLASSES = ("Eagle3LlamaForCausalLM", "LlamaForCausalLM")
"""Other names for the Llama layer, which vLLM knows. The authors' own configs have the last."""
NESTED_IDS = f"eagle_config.{AUX_LAYER_IDS}"
SWITCHES = ("norm_before_residual", "norm_before_fc", "fc_norm", "norm_output")
_LLAMAS_DEFAULTS = {"intermediate_size": 11008, "vocab_size": 32000, "max_position_embeddings": 2048}
IDS = "target_layer_ids"


def counts_inputs(ids: Any, target_layers: Any) -> bool:
    """The ids in eagle_config count outputs, unless the highest is one past the last layer."""
    return isinstance(ids, list) and all(type(i) is int for i in ids) and bool(ids) and max(ids) == target_layers


class Eagle3Layout(Layout):
    fields = by_name(
        *(replace(each, absent=_LLAMAS_DEFAULTS.get(each.name, each.absent)) for each in TRANSFORMER_FIELDS),
        Field(
            "target_layer_ids",
            list_of(whole),
            "The target layers whose outputs the drafter reads, counted from 0.",
            written=(NESTED_IDS, AUX_LAYER_IDS),
        ),
        Field("draft_vocab_size", size, "Rows of the drafter's own output head. With null, it borrows the target's."),
        Field("num_target_layers", depth, "The target's layer count, where ids up to it count inputs.", optional=True),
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
    nullable = tuple(name for name in Layout.nullable if name != "target_hidden_size")
    meaningful_absence = (*Layout.meaningful_absence, "rope_theta", "norm_before_residual", "norm_output")

    def read(self, document: dict[str, Any]) -> StatedConfig:
        stated = super().read(document)
        places = stated.places.get(IDS, {})
        if counts_inputs(places.get(NESTED_IDS), stated["num_target_layers"]):
            stated.values[IDS] = places[NESTED_IDS] = [i - 1 for i in places[NESTED_IDS]]
        return stated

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
        if ids := values.get(IDS):
            changed["eagle_config"].setdefault("use_aux_hidden_state", True)  # SpecForge writes the two together.
            if counts_inputs(inputs := [i + 1 for i in ids], changed.get("num_target_layers")):
                changed["eagle_config"][AUX_LAYER_IDS] = inputs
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
    """As vLLM reads it: a layer's sizes only from the layer's own config, and norm_before_residual true if absent."""
    outer = {key: value for key, value in document.items() if key not in (*ENVELOPE, *SIZES) and value is not None}
    own = {name: outer[name] for name in (*SWITCHES, AUX_LAYER_IDS) if name in outer}
    merged = {"norm_before_residual": True} | outer | read_key(document, LAYER_CONFIG, mapping, None) | own
    merged["draft_vocab_size"] = outer.get("draft_vocab_size")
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
