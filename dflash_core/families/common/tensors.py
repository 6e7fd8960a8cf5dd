"""The tensors of the transformer layers that drafters are built from."""

from collections.abc import Mapping
from typing import Any

Shape = tuple[int, ...]


def layer_shapes(sizes: Mapping[str, Any], input_width: int, has_head_norms: bool = True) -> dict[str, Shape]:
    """One layer, whose attention reads `input_width` values. `sizes` uses config.json's names.

    `query_width` and `key_width` stand in for the heads where no tensor shows how wide a head is.
    """
    hidden, mlp, dim = sizes["hidden_size"], sizes["intermediate_size"], sizes["head_dim"]
    q = sizes.get("query_width") or sizes["num_attention_heads"] * dim
    kv = sizes.get("key_width") or sizes["num_key_value_heads"] * dim
    projections = {"q": (q, input_width), "k": (kv, input_width), "v": (kv, input_width), "o": (hidden, q)}
    shapes: dict[str, Shape] = {
        "input_layernorm.weight": (hidden,),
        **{f"self_attn.{p}_proj.weight": shape for p, shape in projections.items()},
        **{f"self_attn.{p}_norm.weight": (dim,) for p in "qk" if has_head_norms},
        "post_attention_layernorm.weight": (hidden,),
        "mlp.gate_proj.weight": (mlp, hidden),
        "mlp.up_proj.weight": (mlp, hidden),
        "mlp.down_proj.weight": (hidden, mlp),
    }
    if sizes.get("attention_bias"):
        shapes |= {f"self_attn.{p}_proj.bias": shape[:1] for p, shape in projections.items()}
    return shapes
