"""A tensor's values as numpy arrays, a piece at a time, from any format."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.errors import InputError, RunError

PIECE_VALUES = 2**21
"""A multiple of every quantised type's block."""
NUMPY_TYPES = {
    "F64": "<f8", "F32": "<f4", "F16": "<f2", "BOOL": "u1",
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
}  # fmt: skip
FIRST_NON_FINITE = {"BF16": 0x7F80, "F16": 0x7C00, "F8_E4M3": 0x7F, "F8_E5M2": 0x7C}
"""Without its sign bit, a value of these types is infinite or NaN from this bit pattern on."""


def stored_pieces(
    checkpoint: Checkpoint, folder: Path, tensor: TensorInfo, values: int = PIECE_VALUES
) -> Iterator[bytes]:
    """The tensor's bytes as they are in the file. `folder` is what `checkpoint.fetch` gave."""
    file, start = checkpoint.place_of(tensor)
    step = int(values * tensor.bits // 8)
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


def as_numbers(piece: bytes, tensor: TensorInfo) -> NDArray[Any]:
    """The stored values of any type that can be read, without the scales that other tensors may hold."""
    if tensor.dtype in NUMPY_TYPES:
        return np.frombuffer(piece, NUMPY_TYPES[tensor.dtype])
    if tensor.dtype == "F8_E5M2":  # The upper half of a float16.
        return (np.frombuffer(piece, np.uint8).astype(np.uint16) << 8).view(np.float16)
    if tensor.dtype == "F8_E4M3":
        codes = np.frombuffer(piece, np.uint8).astype(np.uint16)
        values = ((codes & 0x80) << 8 | (codes & 0x7F) << 7).view(np.float16) * np.float32(256)
        return np.where(codes & 0x7F == FIRST_NON_FINITE[tensor.dtype], np.nan, values)
    return as_float32(piece, tensor)


def require_finite(checkpoint: Checkpoint, progress: Progress) -> None:
    """Reads every value. A type that cannot be read here passes."""
    folder, done = checkpoint.fetch(progress), 0
    for tensor in checkpoint.tensors:
        for piece in stored_pieces(checkpoint, folder, tensor):
            if not _is_finite(piece, tensor):
                raise non_finite_weights(checkpoint, tensor.name)
            progress(f"Checking the values of {checkpoint.name}", (done := done + len(piece)) / checkpoint.size_bytes)


def non_finite_weights(checkpoint: Checkpoint, name: str) -> RunError:
    return RunError(f"{checkpoint.name} has NaN or infinite values in {name}. Use a checkpoint from before they arose.")


def _is_finite(piece: bytes, tensor: TensorInfo) -> bool:
    if first := FIRST_NON_FINITE.get(tensor.dtype):
        codes = np.frombuffer(piece, f"<u{int(tensor.bits) // 8}")
        return bool((codes & (2 ** int(tensor.bits - 1) - 1)).max() < first)
    with np.errstate(all="ignore"):
        return not is_readable(tensor) or bool(np.isfinite(as_numbers(piece, tensor)).all())


def converted(piece: bytes, tensor: TensorInfo, dtype: str) -> bytes:
    if dtype == tensor.dtype:
        return piece
    values = as_float32(piece, tensor)
    if dtype == "F16" and (largest := np.abs(values).max()) > np.finfo(np.float16).max:
        raise InputError(f"{tensor.name} holds {largest:.3g}, which is beyond F16. Choose BF16 or F32.")
    stored: NDArray[Any] = gguf.quantize(values, gguf.GGMLQuantizationType[dtype])
    return stored.tobytes()


def is_readable(tensor: TensorInfo) -> bool:
    """Whether `as_numbers` knows its type."""
    return _is_readable(tensor.dtype, tensor.bits)


@cache
def _is_readable(dtype: str, bits: float) -> bool:
    with suppress(InputError):
        return len(as_numbers(bytes(int(256 * bits / 8)), TensorInfo("", dtype, ()))) > 0
    return False
