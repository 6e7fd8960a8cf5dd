"""A weights file's list of tensors, whatever its format."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dflash_core.checkpoint.metadata import Value

SAFETENSORS, GGUF, TORCH = "safetensors", "GGUF", "PyTorch"
UNKNOWN_TYPE = "TYPE_"
"""With its number, the dtype of a GGUF tensor whose type we do not know."""
DTYPE_BITS = {
    "F4": 4,
    **dict.fromkeys(("F6_E2M3", "F6_E3M2"), 6),
    **dict.fromkeys(("BOOL", "U8", "I8", "F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"), 8),
    **dict.fromkeys(("I16", "U16", "F16", "BF16"), 16),
    **dict.fromkeys(("I32", "U32", "F32"), 32),
    **dict.fromkeys(("I64", "U64", "F64", "C64"), 64),
}


@dataclass(frozen=True, slots=True)
class TensorInfo:
    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int = 0
    """In bytes from the end of the header."""
    block_bits: float | None = None
    """For a type that is quantised in blocks, such as Q4_K: bits a weight, with the blocks' scales."""
    alias: str = ""
    """Its name in transformers' layout, where the format has names of its own."""
    strides: tuple[int, ...] = ()
    """In values, for a tensor that is not stored row by row. torch.save keeps a transposed one as it lies."""

    @property
    def usual_name(self) -> str:
        return self.alias or self.name

    @property
    def bits(self) -> float:
        return self.block_bits or DTYPE_BITS[self.dtype]

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return int(self.elements * self.bits // 8)

    @property
    def span_bytes(self) -> int:
        """From its first stored value to its last."""
        if not self.strides:
            return self.size_bytes
        last = sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))
        return int((last + 1) * self.bits // 8)


@dataclass(frozen=True)
class Header:
    file: str
    size_bytes: int
    data_start: int
    tensors: tuple[TensorInfo, ...]
    metadata: dict[str, str]
    damage: str | None
    """Why the weights cannot be loaded although the header is sound."""
    format: str = SAFETENSORS
    values: Mapping[str, Value] = field(default_factory=dict)
    """A GGUF's typed metadata, which takes the place of config.json and the tokenizer's files."""
    fork: str = ""
    """A fork's GGUF architecture. `values` and the tensors' aliases are then what upstream llama.cpp would have."""
    found_under: str = ""
    """Set where these tensors are only a part of the file: their key in a training state, or their prefix."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The plain values that a training state holds beside them."""
