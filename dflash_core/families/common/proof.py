"""What a drafter's tensor shapes prove about its config."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.quantised import Weight, is_companion
from dflash_core.families.common.fields import SIZES
from dflash_core.families.common.tensors import Shape
from dflash_core.families.kind import Kind

if TYPE_CHECKING:
    from dflash_core.families.common.family import Family

OWN_VOCABULARY = ("embed_tokens.weight", "lm_head.weight", "d2t", "t2d")
_MAPS = ("d2t", "t2d")
_DTYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}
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


def prove(checkpoint: Checkpoint, kind: Kind, family: "Family") -> Proof:
    weights = {family.plain_name(weight.name): weight for weight in checkpoint.weights}
    prover = Prover(weights)
    _prove_sizes(prover)
    family.prove_options(prover, kind)
    # A GGUF keeps its norms in F32, whatever the model's dtype.
    typical = [weight for weight in weights.values() if not checkpoint.is_gguf or len(weight.stored.shape) == 2]
    dtypes = Counter(weight.stored.dtype for weight in typical if weight.stored.dtype in _DTYPES)
    for dtype, count in dtypes.most_common(1):
        prover.prove("dtype", _DTYPES[dtype], f"{count} of {len(weights)} weights are {dtype}")
    taps = prover.values.pop("taps", None)
    if not kind.has_config:
        return Proof(
            weights, prover.values, prover.evidence, taps, (), (), {}, tuple(t.name for t in checkpoint.tensors)
        )
    expected = _expected(family, prover.values | prover.layout, taps)
    required = [name for name in expected if name not in OWN_VOCABULARY]
    shapes = {name: (weights[name].shape, shape) for name, shape in expected.items() if name in weights}
    sound = [weights[name] for name, (found, shape) in shapes.items() if found and found == shape]
    accounted = {w.stored.name for w in sound if w.stored.dtype in _DTYPES or w.quantisation or w.name[-3:] in _MAPS}
    quantised = tuple(weight.name.removesuffix("weight") for weight in sound if weight.quantisation)
    return Proof(
        weights,
        prover.values,
        prover.evidence,
        taps,
        missing=tuple(name for name in required if name not in weights) if kind.is_modelled else (),
        unknown=tuple(name for name in weights if name not in expected),
        misshapen={name: shape for name, (found, shape) in shapes.items() if found and shape and found != shape},
        unaccounted=tuple(
            tensor.name
            for tensor in checkpoint.tensors
            if tensor.name not in accounted and not (is_companion(tensor.name) and tensor.name.startswith(quantised))
        ),
    )


def _expected(family: "Family", proven: dict[str, Any], taps: int | None) -> dict[str, Shape | None]:
    """Every tensor that the drafter has or may have. None for a shape that depends on a size that is not proved."""

    def shapes(stand_in: int) -> dict[str, Shape]:
        sizes = dict.fromkeys((*SIZES, "vocab_size"), stand_in) | {"num_hidden_layers": 1} | proven
        hidden, rows, own_rows = sizes["hidden_size"], sizes["vocab_size"], sizes.get("draft_vocab_size", stand_in)
        own = dict(zip(OWN_VOCABULARY, [(rows, hidden), (own_rows, hidden), (own_rows,), (rows,)], strict=True))
        return family.expected_shapes(sizes, taps or stand_in) | own

    first, second = shapes(1), shapes(2)
    return {name: shape if shape == second[name] else None for name, shape in first.items()}


def _prove_sizes(prover: Prover) -> None:
    for tensor in ("hidden_norm", "norm", "input_layernorm", "fc"):
        prover.axis("hidden_size", tensor, 0)
    prover.axis("taps", "fc", 1, per="hidden_size")
    prover.axis("intermediate_size", "mlp.gate_proj", 0)
    prover.axis("intermediate_size", "mlp.down_proj", 1)
    if prover.layers:
        last = max(prover.layers)
        prover.prove("num_hidden_layers", last + 1, f"tensors of layers 0 to {last}")
    prover.axis("head_dim", "self_attn.q_norm", 0)
    prover.axis("head_dim", "self_attn.k_norm", 0)
    prover.axis("num_attention_heads", "self_attn.q_proj", 0, per="head_dim")
    prover.axis("num_attention_heads", "self_attn.o_proj", 1, per="head_dim")
    prover.axis("num_key_value_heads", "self_attn.k_proj", 0, per="head_dim")
    prover.axis("num_key_value_heads", "self_attn.v_proj", 0, per="head_dim")
    if (fused := prover.shapes.get("self_attn.qkv_proj")) and (heads := prover.values.get("num_attention_heads")):
        kv_heads = (fused[0] // prover.values["head_dim"] - heads) // 2
        prover.prove("num_key_value_heads", kv_heads, f"qkv_proj {list(fused)}, less {heads} query heads")
    for tensor in ("embed_tokens", "t2d"):
        prover.axis("vocab_size", tensor, 0)
    prover.axis("draft_vocab_size", "lm_head", 0)
    biased = any(f"self_attn.{p}_proj.bias" in prover.shapes for p in "qkvo")
    prover.prove("attention_bias", biased, f"the attention projections have {'' if biased else 'no '}bias tensors")
