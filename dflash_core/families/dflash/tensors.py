"""The tensors that a DFlash drafter of given sizes has."""

from collections.abc import Mapping
from typing import Any

from dflash_core.families.common.tensors import Shape


def expected_shapes(sizes: Mapping[str, Any], taps: int) -> dict[str, Shape]:
    """`sizes` uses config.json's names; the optional parts are there if their keys are."""
    hidden, layer = sizes["hidden_size"], _layer_shapes(sizes)
    shapes: dict[str, Shape] = {"fc.weight": (hidden, taps * hidden), "hidden_norm.weight": (hidden,)}
    for i in range(sizes["num_hidden_layers"]):
        shapes |= {f"layers.{i}.{name}": shape for name, shape in layer.items()}
    shapes["norm.weight"] = (hidden,)
    if rank := sizes.get("selector_rank"):
        for book in ("predecessor", "successor"):
            shapes[f"candidate_selector.{book}_codebook"] = (sizes["vocab_size"], rank)
        shapes["candidate_selector.hidden_projection.weight"] = (rank, hidden)
    return shapes


def _layer_shapes(sizes: Mapping[str, Any]) -> dict[str, Shape]:
    hidden, mlp, dim = sizes["hidden_size"], sizes["intermediate_size"], sizes["head_dim"]
    q, kv = sizes["num_attention_heads"] * dim, sizes["num_key_value_heads"] * dim
    projections = {"q": (q, hidden), "k": (kv, hidden), "v": (kv, hidden), "o": (hidden, q)}
    shapes: dict[str, Shape] = {
        "input_layernorm.weight": (hidden,),
        **{f"self_attn.{p}_proj.weight": shape for p, shape in projections.items()},
        "self_attn.q_norm.weight": (dim,),
        "self_attn.k_norm.weight": (dim,),
        "post_attention_layernorm.weight": (hidden,),
        "mlp.gate_proj.weight": (mlp, hidden),
        "mlp.up_proj.weight": (mlp, hidden),
        "mlp.down_proj.weight": (hidden, mlp),
    }
    if sizes.get("attention_bias"):
        shapes |= {f"self_attn.{p}_proj.bias": shape[:1] for p, shape in projections.items()}
    if sizes.get("attention_sink_bias"):
        shapes["self_attn.attention_sink_bias"] = (sizes["num_attention_heads"],)
    if (kernel := sizes.get("conv_kernel_size")) and (group := sizes.get("conv_group_size")):
        for conv in ("attention_conv", "mlp_conv"):
            shapes[f"{conv}.base_kernel"] = (2, kernel, hidden)
            shapes[f"{conv}.kernel_projection.weight"] = (2 * kernel * hidden // group, hidden)
    return shapes
