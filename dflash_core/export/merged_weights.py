"""A drafter's weights as one safetensors file, under the plain names that engines expect."""

import fcntl
import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.tensors import Header, TensorInfo
from dflash_core.errors import InputError
from dflash_core.export.scratch import require_room

COPY_BYTES = 16 * 2**20
FICLONE = 0x40049409  # Linux's request for a reflink: a copy that shares its blocks until either file is written.


def write_weights(
    source: Path,
    headers: tuple[Header, ...],
    destination: Path,
    rename: Callable[[str], str],
    link: bool,
    progress: Progress,
) -> bool:
    """Returns whether the file needed no change. With `link`, such a file is only linked to."""
    is_plain = len(headers) == 1 and all(rename(tensor.name) == tensor.name for tensor in headers[0].tensors)
    if is_plain:
        with suppress(OSError):  # Another file system, or one that cannot share blocks.
            # A hard link would move the source's ctime, which reads as a change to it.
            (os.symlink if link else _reflink)((source / headers[0].file).resolve(), destination)
            return True
    total = sum(header.size_bytes for header in headers)
    require_room(destination, total)
    with destination.open("wb") as out:
        out.write(b"" if is_plain else _merged_header(headers, rename))
        for header in headers:
            with (source / header.file).open("rb") as shard:
                shard.seek(0 if is_plain else header.data_start)
                while piece := shard.read(COPY_BYTES):
                    out.write(piece)
                    progress(f"Writing {destination.name}", min(1.0, out.tell() / total))
    return is_plain


def _reflink(source: Path, destination: Path) -> None:
    with source.open("rb") as original, destination.open("wb") as copy:
        fcntl.ioctl(copy, FICLONE, original.fileno())


def _merged_header(headers: tuple[Header, ...], rename: Callable[[str], str]) -> bytes:
    """The header of the shards' data laid end to end, under plain names."""
    metadata = {key: value for header in headers for key, value in header.metadata.items()}
    in_order = (tensor for header in headers for tensor in sorted(header.tensors, key=lambda each: each.offset))
    return header_bytes([replace(tensor, name=rename(tensor.name)) for tensor in in_order], metadata)


def header_bytes(tensors: list[TensorInfo], metadata: dict[str, str]) -> bytes:
    """The header of a file in which these tensors follow each other."""
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"} | metadata}
    end = 0
    for tensor in tensors:
        if tensor.name in entries:
            raise InputError(f"Two tensors would both be named {tensor.name} once their prefixes are removed.")
        start, end = end, end + tensor.size_bytes
        entries[tensor.name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def write_tensors(
    path: Path,
    contents: Mapping[TensorInfo, Iterable[bytes]],
    progress: Progress,
    metadata: dict[str, str] | None = None,
) -> None:
    """Each tensor from its pieces. Wide types come first, so that every tensor is aligned."""
    tensors = sorted(contents, key=lambda tensor: -tensor.bits)
    total = sum(tensor.size_bytes for tensor in tensors)
    require_room(path, total)
    with path.open("wb") as out:
        out.write(header_bytes(tensors, metadata or {}))
        for tensor in tensors:
            for piece in contents[tensor]:
                out.write(piece)
                progress(f"Writing {path.name}", min(1.0, out.tell() / max(1, total)))
