"""A tensor's values as numpy arrays, a piece at a time, from any format."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import gguf
import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.stamps import Stamps, weight_stamps
from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.checkpoint.value_faults import NON_FINITE, remember_faults
from dflash_core.errors import InputError, RunError
from dflash_core.finding import ERROR, Finding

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
    """The tensor's bytes, row by row. `folder` is what `checkpoint.fetch` gave."""
    file, start = checkpoint.place_of(tensor)
    step = int(values * tensor.bits // 8)
    if not tensor.strides:
        return _file_pieces(folder / file, start, tensor.size_bytes, step)
    stored = np.frombuffer(
        b"".join(_file_pieces(folder / file, start, tensor.span_bytes, step)), f"V{tensor.bits // 8}"
    )
    rows = as_strided(stored, tensor.shape, [stride * stored.itemsize for stride in tensor.strides]).tobytes()
    return (rows[done : done + step] for done in range(0, len(rows), step))


def _file_pieces(path: Path, start: int, size_bytes: int, step: int) -> Iterator[bytes]:
    with path.open("rb") as source:
        source.seek(start)
        for done in range(0, size_bytes, step):
            if len(piece := source.read(wanted := min(step, size_bytes - done))) < wanted:
                raise InputError(f"{path} was cut short while it was being read.")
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


def require_finite(checkpoint: Checkpoint, progress: Progress, only: Sequence[TensorInfo] = ()) -> None:
    """Reads every value, or `only` those tensors'. A type that cannot be read here passes."""
    folder, done, stamps = checkpoint.fetch(progress), 0, weight_stamps([checkpoint])
    total = sum(tensor.size_bytes for tensor in only) or checkpoint.size_bytes
    for tensor in only or checkpoint.tensors:
        for piece in stored_pieces(checkpoint, folder, tensor):
            if not _is_finite(piece, tensor):
                reject_non_finite(checkpoint, tensor.name, stamps)
            progress(f"Checking the values of {checkpoint.name}", (done := done + len(piece)) / total)


def reject_non_finite(checkpoint: Checkpoint, name: str, stamps: Stamps) -> NoReturn:
    """`stamps` are from before the tensor was read."""
    remember_faults(checkpoint, [Finding(ERROR, name, f"NaN or infinite values in {name}.", NON_FINITE)], stamps)
    raise RunError(f"{checkpoint.name} has NaN or infinite values in {name}. Use a checkpoint from before they arose.")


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


def require_readable(checkpoint: Checkpoint, reader: str) -> None:
    """From a GGUF's header, so that nothing is downloaded for a type that cannot be unpacked."""
    if types := sorted({each.dtype for each in checkpoint.tensors if checkpoint.is_gguf and not is_readable(each)}):
        raise InputError(
            f"{reader} cannot unpack the {' or '.join(types)} tensors of {checkpoint.name}. Take another quantisation."
        )
