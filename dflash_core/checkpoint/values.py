"""A tensor's values as numpy arrays, a piece at a time, from any format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.errors import InputError

PIECE_VALUES = 2**21
"""A multiple of every quantised type's block."""


def stored_pieces(checkpoint: Checkpoint, folder: Path, tensor: TensorInfo) -> Iterator[bytes]:
    """The tensor's bytes as they are in the file. `folder` is what `checkpoint.fetch` gave."""
    file, start = checkpoint.place_of(tensor)
    step = int(PIECE_VALUES * tensor.bits // 8)
    with (folder / file).open("rb") as source:
        source.seek(start)
        for done in range(0, tensor.size_bytes, step):
            if len(piece := source.read(wanted := min(step, tensor.size_bytes - done))) < wanted:
                raise InputError(f"{folder / file} was cut short while it was being read.")
            yield piece


def as_float32(piece: bytes, tensor: TensorInfo) -> NDArray[np.float32]:
    """Quantised values are unpacked as llama.cpp unpacks them."""
    try:
        values = gguf.dequantize(np.frombuffer(piece, np.uint8), gguf.GGMLQuantizationType[tensor.dtype])
    except (KeyError, NotImplementedError):
        raise InputError(f"{tensor.name} is stored as {tensor.dtype}, which the gguf package cannot unpack.") from None
    return np.asarray(values, np.float32)


def converted(piece: bytes, tensor: TensorInfo, dtype: str) -> bytes:
    if dtype == tensor.dtype:
        return piece
    values = as_float32(piece, tensor)
    if dtype == "F16" and (largest := np.abs(values).max()) > np.finfo(np.float16).max:
        raise InputError(f"{tensor.name} holds {largest:.3g}, which is beyond F16. Choose BF16 or F32.")
    stored: NDArray[Any] = gguf.quantize(values, gguf.GGMLQuantizationType[dtype])
    return stored.tobytes()
