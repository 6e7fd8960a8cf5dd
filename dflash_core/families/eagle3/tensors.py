"""The tensors that an EAGLE-3 drafter of given sizes has, and what they prove."""

from collections.abc import Mapping
from typing import Any

from dflash_core.families.base.drafter import DrafterFiles
from dflash_core.families.base.layout import StatedConfig
from dflash_core.families.base.proof import Prover, Shape, layer_shapes
from dflash_core.families.eagle3.layout import EAGLE3_CLASSES
from dflash_core.families.gguf.rope_factors import ROPE_FACTORS
from dflash_core.parsing.dotted import find, has

TAPS_SWITCH = "eagle_config.use_aux_hidden_state"
LAYER, MIDLAYER = "layers.0.", "midlayer."
"""speculators' name for the one layer, which is the plain one here, and that of the authors and SpecForge."""


def eagle3_shapes(sizes: Mapping[str, Any], taps: int) -> dict[str, Shape]:
    hidden = sizes["hidden_size"]
    layer = layer_shapes(sizes, 2 * hidden, sizes.get("model_type") == "qwen3") | {"hidden_norm.weight": (hidden,)}
    shapes = {"fc.weight": (hidden, taps * hidden), **{LAYER + name: shape for name, shape in layer.items()}}
    if sizes.get("norm_before_fc"):
        shapes["input_norm.weight"] = (taps * hidden,)
    if count := sizes.get("rope_factors"):
        shapes[ROPE_FACTORS] = (count,)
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
    if factors := prover.shapes.get(ROPE_FACTORS.removesuffix(".weight")):
        prover.layout["rope_factors"] = factors[0]


def projection_rows(drafter: DrafterFiles, name: str) -> int | None:
    weight = drafter.proof.weights.get(f"{LAYER}self_attn.{name}.weight") if drafter.proof else None
    return weight.shape[0] if weight and weight.shape else None


def unmodelled_settings(config: StatedConfig) -> list[str]:
    """By their paths."""
    unusual = {
        "num_hidden_layers": config.values.get("num_hidden_layers", 1) != 1,
        "target_hidden_size": config["target_hidden_size"] not in (None, config["hidden_size"]),
        TAPS_SWITCH: has(config.document, TAPS_SWITCH) and not find(config.document, TAPS_SWITCH),
    }
    return [name for name, holds in unusual.items() if holds]
