"""The tensors that an EAGLE-3 drafter of given sizes has, and what they prove."""

from collections.abc import Mapping
from typing import Any

from dflash_core.families.common.drafter import DrafterFiles
from dflash_core.families.common.layout import StatedConfig
from dflash_core.families.common.proof import Prover
from dflash_core.families.common.tensors import Shape, layer_shapes
from dflash_core.families.eagle3.layout import EAGLE3_CLASSES
from dflash_core.parsing.dotted import find

LAYER, MIDLAYER = "layers.0.", "midlayer."
"""speculators' name for the one layer, which is the plain one here, and that of the authors and SpecForge."""


def eagle3_shapes(sizes: Mapping[str, Any], taps: int) -> dict[str, Shape]:
    hidden = sizes["hidden_size"]
    layer = layer_shapes(sizes, 2 * hidden, sizes.get("model_type") == "qwen3") | {"hidden_norm.weight": (hidden,)}
    shapes = {"fc.weight": (hidden, taps * hidden), **{LAYER + name: shape for name, shape in layer.items()}}
    if sizes.get("norm_before_fc"):
        shapes["input_norm.weight"] = (taps * hidden,)
    if sizes.get("fc_norm"):
        shapes |= {f"fc_norm.{tap}.weight": (hidden,) for tap in range(taps)}
    return shapes | {"norm.weight": (hidden,)}


def prove_eagle3(prover: Prover) -> None:
    has_norms = "head_dim" in prover.values
    kind, evidence = "qwen3" if has_norms else "llama", f"the layer has {'' if has_norms else 'no '}q_norm and k_norm"
    prover.prove("model_type", kind, evidence)
    prover.prove("architectures", [EAGLE3_CLASSES[kind]], evidence)
    for name, tensor in (("norm_before_fc", "input_norm"), ("fc_norm", "fc_norm.0")):
        is_there = tensor in prover.shapes
        prover.prove(name, is_there, f"{tensor}.weight is {'' if is_there else 'not '}among the tensors")
    for name, tensor in (("query_width", "self_attn.q_proj"), ("key_width", "self_attn.k_proj")):
        if tensor in prover.shapes and not has_norms:
            prover.layout[name] = prover.shapes[tensor][0]


def projection_rows(drafter: DrafterFiles, name: str) -> int | None:
    weight = drafter.proof.weights.get(f"{LAYER}self_attn.{name}.weight") if drafter.proof else None
    return weight.shape[0] if weight and weight.shape else None


def unmodelled_settings(config: StatedConfig) -> list[str]:
    unusual = {
        "num_hidden_layers": config["num_hidden_layers"] != 1,
        "target_hidden_size": config["target_hidden_size"] not in (None, config["hidden_size"]),
        "model_type": config["model_type"] not in EAGLE3_CLASSES,
        "use_aux_hidden_state": find(config.document, "eagle_config.use_aux_hidden_state") is False,
        "logit_scale": config.document.get("logit_scale", 1) != 1,
    }
    return [name for name, holds in unusual.items() if holds]
