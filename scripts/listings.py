"""Full-size checkpoints that take no disk space."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from dflash_core.checkpoint.tensors import TensorInfo


def write_listing(path: Path, tensors: Iterable[TensorInfo], metadata: dict[str, str] | None = None) -> int:
    """A real header, with a hole for the weights. Returns where they start."""
    entries: dict[str, object] = {"__metadata__": metadata} if metadata else {}
    end = 0
    for tensor in tensors:
        start, end = end, end + tensor.size_bytes
        entries[tensor.name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        start = file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(start + end)
    return start


def finite_bytes(count: int) -> bytes:
    """Random, but with no NaN or infinity in any floating-point type."""
    return os.urandom(count).translate(bytes(value & 0xBF for value in range(256)))
