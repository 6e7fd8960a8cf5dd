"""Linear layers with their weights laid out once for oneDNN, which on a CPU beats the stock layer."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

TYPICAL_TOKENS = 8
MAX_COPY_BYTES = 500_000_000
ATTENTION_INPUTS, MLP_INPUTS = ("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj")
RECURRENT_INPUTS = ("in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b")
SHARE_AN_INPUT = (ATTENTION_INPUTS, MLP_INPUTS, RECURRENT_INPUTS)
Product = Callable[[Tensor], Tensor]


class PackedLinear(nn.Module):
    """For inference only. `weight` reports its usual shape and dtype, but its values cannot be read."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), TYPICAL_TOKENS)
        self.bias = None if bias is None else bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, self.weight, self.bias, "none", [], "")
        return out


def packable(weight: Tensor) -> bool:
    return (
        weight.device.type == "cpu" and weight.dtype in (torch.float32, torch.bfloat16) and _packing_works(weight.dtype)
    )


@cache
def _packing_works(dtype: torch.dtype) -> bool:
    """The operations are private to torch, so they are used only if they exist and agree with the stock layer here."""
    values = torch.arange(64 * 64, device="cpu") % 3 - 1  # Small whole numbers, whose sums are exact in both dtypes.
    weight = values.view(64, 64).to(dtype)
    inputs, bias = weight[:TYPICAL_TOKENS].flip(1), weight[0]
    try:
        is_native = dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()
        return bool(is_native) and torch.equal(PackedLinear(weight, bias)(inputs), linear(inputs, weight, bias))
    except (AttributeError, RuntimeError, TypeError):
        return False


def fast_linear(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """The caller keeps the plain weight, so a large one, such as a 27B target's head, gets no packed copy."""
    is_worth_it = packable(weight) and weight.nbytes <= MAX_COPY_BYTES
    return PackedLinear(weight) if is_worth_it else partial(linear, weight=weight)


def pack_linears(model: nn.Module) -> None:
    """Replace every plain linear layer that can be packed. Subclasses, such as quantised ones, stay."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear and packable(child.weight):
                setattr(parent, name, PackedLinear(child.weight, child.bias))


class JoinedLinears:
    """Layers that read the same input, as one matrix product. On a CPU each product has a large fixed cost."""

    def __init__(self, layers: list[nn.Linear]) -> None:
        biases: list[Tensor] = [layer.bias for layer in layers if layer.bias is not None]
        self.product = PackedLinear(
            torch.cat([layer.weight for layer in layers]), torch.cat(biases) if biases else None
        )
        self.widths = [layer.out_features for layer in layers]
        self.input: Tensor | None = None
        self.waiting: dict[int, Tensor] = {}

    def output(self, place: int, x: Tensor) -> Tensor:
        """The first layer to be called computes them all. Nothing is held once the last has had its part."""
        if x is not self.input or place not in self.waiting:
            self.waiting = dict(enumerate(self.product.forward(x).split_with_sizes(self.widths, dim=-1)))
        own = self.waiting.pop(place)
        self.input = x if self.waiting else None
        return own


class JoinedPart(nn.Module):
    def __init__(self, joined: JoinedLinears, place: int) -> None:
        super().__init__()
        self.joined, self.place = joined, place

    def forward(self, x: Tensor) -> Tensor:
        return self.joined.output(self.place, x)


def join_linears(model: nn.Module) -> None:
    """For a target, before `pack_linears`. A drafter's keys and values also read the context, so it gains nothing."""
    for parent, names in product(list(model.modules()), SHARE_AN_INPUT):
        layers = [layer for name in names if type(layer := getattr(parent, name, None)) is nn.Linear]
        kinds = {(layer.in_features, layer.bias is None, layer.weight.dtype) for layer in layers}
        if len(layers) == len(names) and len(kinds) == 1 and packable(layers[0].weight):
            joined = JoinedLinears(layers)
            for place, name in enumerate(names):
                setattr(parent, name, JoinedPart(joined, place))


def one_product(parent: nn.Module, names: Sequence[str]) -> Product:
    """These linear layers' outputs, side by side. Plain ones become views of one weight, so none is held twice."""
    layers: list[Any] = [getattr(parent, name) for name in names]
    if isinstance(layers[0], JoinedPart):
        return layers[0].joined.product.forward
    if len(layers) == 1:
        return layers[0].forward  # type: ignore[no-any-return]
    if any(type(layer) is not nn.Linear or (layer.bias is None) != (layers[0].bias is None) for layer in layers):
        return lambda x: torch.cat([layer(x) for layer in layers], dim=-1)
    weight = torch.cat([layer.weight for layer in layers])
    for layer, own in zip(layers, weight.split([layer.out_features for layer in layers]), strict=True):
        layer.weight = nn.Parameter(own, requires_grad=False)
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
    return partial(linear, weight=weight, bias=bias)
