"""The unpacked shapes of quantised weights. A packed shape must never be read as one of the model's sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dflash_core.checkpoint.tensors import TensorInfo

_COMPANIONS = (
    ".weight_scale", ".weight_scale_2", ".weight_scale_inv", ".weight_global_scale", ".weight_shape",
    ".weight_zero_point", ".weight_g_idx", ".input_scale", ".input_global_scale", ".input_zero_point", ".k_scale",
    ".v_scale", ".qzeros", ".scales", ".biases", ".g_idx", "_scales", ".absmax", ".quant_map", ".nested_absmax",
    ".nested_quant_map", ".bitsandbytes__nf4", ".bitsandbytes__fp4", ".SCB", ".weight_format",
)  # fmt: skip
_READS_THE_RESIDUAL = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "mlp.gate_proj", "mlp.up_proj")


@dataclass(frozen=True, slots=True)
class Weight:
    name: str
    """The name that an unquantised checkpoint would give it."""
    shape: tuple[int, ...] | None
    """None where the files do not determine it."""
    stored: TensorInfo
    quantisation: str | None = None

    @property
    def parameters(self) -> int | None:
        return None if self.shape is None else math.prod(self.shape)


def logical_weights(tensors: Sequence[TensorInfo], config: dict[str, Any]) -> tuple[Weight, ...]:
    """One weight for each tensor that is not a scale, zero point or the like."""
    stored = {tensor.name: tensor for tensor in tensors}
    per_word = _values_per_word(stored) or _stated_values_per_word(config)
    return tuple(_weight(tensor, stored, per_word) for tensor in tensors if not is_companion(tensor.name))


def is_companion(name: str) -> bool:
    """Whether it is a quantised weight's scale, zero point or the like."""
    return name.endswith(_COMPANIONS)


def _weight(tensor: TensorInfo, stored: dict[str, TensorInfo], per_word: int | None) -> Weight:
    if tensor.alias:  # A GGUF lists logical shapes.
        return Weight(tensor.alias, tensor.shape, tensor, tensor.dtype if tensor.block_bits else None)
    module, _, leaf = tensor.name.rpartition(".")
    name, shape = f"{module}.weight", tensor.shape

    def widened(factor: int | None, scheme: str) -> Weight:
        return Weight(name, (*shape[:-1], shape[-1] * factor) if factor and shape else None, tensor, scheme)

    if leaf == "qweight":
        return Weight(name, _gptq_or_awq_shape(tensor, stored), tensor, "packed integers (GPTQ or AWQ)")
    if leaf.endswith("_blocks") and tensor.dtype == "U8" and len(shape) >= 2:
        return Weight(tensor.name.removesuffix("_blocks"), (*shape[:-2], shape[-2] * shape[-1] * 2), tensor, "MXFP4")
    if leaf not in ("weight", "weight_packed"):
        return Weight(tensor.name, shape, tensor)
    if tensor.dtype in ("I32", "U32"):
        return widened(per_word, f"packed INT{32 // per_word}" if per_word else "packed integers")
    if tensor.dtype == "U8":
        scale = stored.get(f"{module}.weight_scale")
        if scale and scale.dtype in ("F8_E4M3", "U8", "F8_E8M0"):
            return widened(2, "NVFP4" if scale.dtype == "F8_E4M3" else "MXFP4")
        return widened(None, "packed bytes")
    if leaf == "weight_packed":
        return widened(None, "packed")
    scheme = "FP8" if tensor.dtype.startswith("F8") else "INT8" if tensor.dtype == "I8" else None
    return Weight(tensor.name, shape, tensor, scheme)


def _gptq_or_awq_shape(tensor: TensorInfo, stored: dict[str, TensorInfo]) -> tuple[int, int] | None:
    """Both store [in, out]. GPTQ packs the rows and AWQ the columns; the zero points show how tightly."""
    module = tensor.name.removesuffix(".qweight")
    scales, zeros = stored.get(f"{module}.scales"), stored.get(f"{module}.qzeros")
    if not scales or not zeros or not all(len(t.shape) == 2 and t.elements for t in (tensor, scales, zeros)):
        return None
    rows, columns = tensor.shape
    out = scales.shape[1]
    return out, (rows * out // zeros.shape[1] if columns == out else rows)


def _values_per_word(stored: dict[str, TensorInfo]) -> int | None:
    """How many values are packed into 32 bits.

    A projection that reads the residual stream is as wide as its layer's norm, which is never packed.
    """
    ratios = set()
    for tensor in stored.values():
        if tensor.dtype in ("I32", "U32") and len(tensor.shape) == 2 and tensor.elements:
            module, _, leaf = tensor.name.rpartition(".")
            if leaf in ("weight", "weight_packed") and module.endswith(_READS_THE_RESIDUAL):
                norm = stored.get(module.rsplit(".", 2)[0] + ".input_layernorm.weight")
                ratios |= {norm.elements / tensor.shape[1]} if norm else set()
    return int(ratios.pop()) if len(ratios) == 1 and ratios <= {4, 8, 16} else None


def _stated_values_per_word(config: dict[str, Any]) -> int | None:
    try:
        groups = config["quantization_config"]["config_groups"].values()
        (bits,) = {group["weights"]["num_bits"] for group in groups}
    except (KeyError, TypeError, AttributeError, ValueError):
        return None
    return 32 // int(bits) if bits in (2, 4, 8) else None
