"""A checkpoint's tensors as torch's, in the types that they are stored in."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.checkpoint.values import stored_pieces

TORCH_TYPES = {
    "BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32, "F64": torch.float64, "BOOL": torch.bool,
    "I64": torch.int64, "I32": torch.int32, "I16": torch.int16, "I8": torch.int8, "U8": torch.uint8,
    "F8_E4M3": torch.float8_e4m3fn,
}  # fmt: skip


def stored_tensors(checkpoint: Checkpoint, folder: Path, tensors: Iterable[TensorInfo]) -> Iterator[tuple[str, Tensor]]:
    """Copies, not a memory map: a trainer that rewrites a mapped file kills the process that reads it."""
    for tensor in tensors:
        data, done = np.empty(tensor.size_bytes, np.uint8), 0
        for piece in stored_pieces(checkpoint, folder, tensor):
            data[done : (done := done + len(piece))] = np.frombuffer(piece, np.uint8)
        yield tensor.name, torch.from_numpy(data).view(TORCH_TYPES[tensor.dtype]).view(tensor.shape)
