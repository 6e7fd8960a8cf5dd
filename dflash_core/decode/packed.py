"""Linear layers with their weights laid out once for oneDNN, which on a CPU beats the stock layer."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

TYPICAL_TOKENS = 8
MAX_COPY_BYTES = 500_000_000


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
