"""A weights file's list of tensors, whatever its format."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from dflash_core.checkpoint.metadata import Value

SAFETENSORS, GGUF = "safetensors", "GGUF"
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
