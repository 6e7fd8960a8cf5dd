"""The header of one safetensors file.

The library cannot open a partial file or say what is wrong with one, so the header is parsed here, by its rules.
"""

import json
from collections.abc import Callable
from typing import Any, TypeGuard

from dflash_core.checkpoint.tensors import DTYPE_BITS, Header, TensorInfo
from dflash_core.errors import InputError
from dflash_core.formatting import format_value, human_bytes, plural
from dflash_core.parsing.foreign import refuse_wrong_file

MAX_HEADER_BYTES = 100_000_000  # The format's own limit.
MAX_TENSORS = 1_000_000
MAX_DIMENSIONS = 64
FIRST_READ_BYTES = 65_536  # Holds most headers whole, which saves the Hub a second request.


def read_header(file: str, size_bytes: int, read: Callable[[int, int], bytes]) -> Header:
    """Read the header through `read(start, length)`."""
    start = read(0, min(FIRST_READ_BYTES, size_bytes)) if size_bytes else b""
    data_start = 8 + _header_length(file, size_bytes, start)
    text = start[8:data_start] if data_start <= len(start) else read(8, data_start - 8)
    entries = _entries(file, text)
    metadata = entries.pop("__metadata__", None)
    if metadata is None:
        metadata = {}
    if not isinstance(metadata, dict) or not all(map(_is_text, (*metadata, *metadata.values()))):
        raise InputError(f"{file} has a damaged header: __metadata__ must map text to text.")
    if len(entries) > MAX_TENSORS:
        raise InputError(f"{file} lists {len(entries):,} tensors; the limit is {MAX_TENSORS:,}.")
    tensors = tuple(_tensor(file, name, entry) for name, entry in entries.items())
    expected = data_start + _covered_bytes(file, tensors)
    return Header(file, size_bytes, data_start, tensors, metadata, _damage(file, size_bytes, expected))


def _header_length(file: str, size_bytes: int, start: bytes) -> int:
    length = int.from_bytes(start[:8], "little")
    opens_an_object = start[8:].lstrip().startswith(b"{")
    if not (opens_an_object and length <= MAX_HEADER_BYTES):
        refuse_wrong_file(start[:512], file)
    if not opens_an_object or length >= 2**40:
        raise InputError(
            f"{file} is not a safetensors checkpoint: it starts with {start[:16]!r}, where a header length and "
            "a JSON header were expected."
        )
    if length > MAX_HEADER_BYTES:
        raise InputError(
            f"{file} declares a header of {human_bytes(length)}; safetensors allows {human_bytes(MAX_HEADER_BYTES)}."
        )
    if 8 + length > size_bytes:
        raise InputError(
            f"{file} is cut short inside its header: it has {size_bytes:,} bytes, and the header alone needs "
            f"{8 + length:,}. Download or copy it again."
        )
    return length


def _entries(file: str, text: bytes) -> dict[str, Any]:
    try:
        entries = json.loads(text.decode())
    except (ValueError, RecursionError):
        entries = None
    if not isinstance(entries, dict):
        raise InputError(f"{file} has a damaged header: it is not valid JSON. Download or copy the file again.")
    return entries


def _is_text(value: Any) -> bool:
    """JSON escapes can spell half a surrogate pair, which nothing can print."""
    return isinstance(value, str) and (value.isascii() or value.encode(errors="ignore").decode() == value)


def _are_sizes(values: Any) -> TypeGuard[list[int]]:
    return isinstance(values, list) and all(type(value) is int and 0 <= value < 2**64 for value in values)


def _tensor(file: str, name: str, entry: Any) -> TensorInfo:
    def damaged(what: str) -> InputError:
        return InputError(f"{file} has a damaged header: tensor {format_value(name)} {what}.")

    if not _is_text(name) or not isinstance(entry, dict):
        raise damaged("is not a name with a dtype, a shape and offsets")
    dtype, shape, offsets = entry.get("dtype"), entry.get("shape"), entry.get("data_offsets")
    if not isinstance(dtype, str) or dtype not in DTYPE_BITS:
        raise damaged(f"has the unknown dtype {format_value(dtype)}")
    if not _are_sizes(shape) or len(shape) > MAX_DIMENSIONS:
        raise damaged(f"has the shape {format_value(shape)}, which is not a list of sizes")
    if not _are_sizes(offsets) or len(offsets) != 2:
        raise damaged(f"has the offsets {format_value(offsets)}, which are not a start and an end")
    tensor = TensorInfo(name, dtype, tuple(shape), offsets[0])
    if tensor.elements * DTYPE_BITS[dtype] != (offsets[1] - offsets[0]) * 8:
        raise damaged(f"spans {offsets[1] - offsets[0]:,} bytes, but {dtype} {shape} needs {tensor.size_bytes:,}")
    return tensor


def _covered_bytes(file: str, tensors: tuple[TensorInfo, ...]) -> int:
    end, previous = 0, "the header"
    for offset, size_bytes, name in sorted((t.offset, t.size_bytes, t.name) for t in tensors):
        if offset != end:
            fault = "overlaps" if offset < end else f"leaves a gap of {plural(offset - end, 'byte')} after"
            raise InputError(
                f"{file} has damaged offsets: tensor {format_value(name)} {fault} {format_value(previous)}."
            )
        end, previous = end + size_bytes, name
    return end


def _damage(file: str, size_bytes: int, expected: int) -> str | None:
    if size_bytes < expected:
        return (
            f"{file} is cut short by {plural(expected - size_bytes, 'byte')}: it has {size_bytes:,} of {expected:,}. "
            "Download or copy it again."
        )
    if size_bytes > expected:
        return (
            f"{file} has {plural(size_bytes - expected, 'byte')} after its last tensor, so engines refuse it. "
            "A resumed download may have been appended twice: fetch it again."
        )
    return None
