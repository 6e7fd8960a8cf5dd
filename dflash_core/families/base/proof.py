"""The shapes of a drafter's tensors, and what they prove about its config."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dflash_core.checkpoint.quantised import Weight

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


OWN_VOCABULARY = ("embed_tokens.weight", "lm_head.weight", "d2t", "t2d")
_LAYER = re.compile(r"layers\.(\d{1,3})\.(.+)")


@dataclass(frozen=True)
class Proof:
    weights: dict[str, Weight]
    """Keyed by the name without a trainer's prefixes."""
    values: dict[str, Any]
    evidence: dict[str, str]
    taps: int | None
    missing: tuple[str, ...]
    unknown: tuple[str, ...]
    misshapen: dict[str, Shape]
    """Tensors that contradict the others, with the shape that they should have."""
    unaccounted: tuple[str, ...]
    """By stored name, every tensor that was not shown to be a part of the drafter with its right shape."""


class Prover:
    def __init__(self, weights: dict[str, Weight]) -> None:
        self.values: dict[str, Any] = {}
        self.evidence: dict[str, str] = {}
        self.layout: dict[str, int] = {}
        """What the shapes show beyond config.json's fields, for the family's `expected_shapes`."""
        self.layers: set[int] = set()
        found: dict[str, Counter[Shape]] = {}
        for name, weight in weights.items():
            if layer := _LAYER.fullmatch(name):
                self.layers.add(int(layer[1]))
            if weight.shape and all(weight.shape):
                found.setdefault(layer[2] if layer else name, Counter())[weight.shape] += 1
        self.shapes = {name.removesuffix(".weight"): shapes.most_common(1)[0][0] for name, shapes in found.items()}

    def prove(self, name: str, value: Any, evidence: str) -> None:
        if name not in self.values:
            self.values[name], self.evidence[name] = value, evidence

    def axis(self, name: str, tensor: str, axis: int, per: str | None = None) -> None:
        """`name` is one axis of `tensor`, divided by the field `per` if given."""
        shape, divisor = self.shapes.get(tensor, ()), self.values.get(per) if per else 1
        if len(shape) > axis and divisor and shape[axis] % divisor == 0:
            value, short = shape[axis] // divisor, tensor.removeprefix("self_attn.").removeprefix("mlp.")
            self.prove(name, value, f"{short} {list(shape)}" + (f" ÷ {per} {divisor} = {value}" if per else ""))
