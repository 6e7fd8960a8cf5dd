"""Runs as a process of its own: torch's restricted loader lists a file on the meta device, so no tensor is read.

The argument is the file's size. For each line `[start, length]` that this prints, standard input gives those bytes.
The last line is an object: `error`, or else `dictionaries` of tensors by their path, and the plain `settings`.
"""

import argparse
import io
import json
import pickle
import re
import sys
import zipfile
from bisect import bisect_left
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import torch

PASSED_OVER = re.compile("optim|sched|rng|scaler", re.IGNORECASE)
MAX_DEPTH, MAX_SETTINGS, MAX_TEXT = 8, 200, 4096
MAX_VISITS = 10_000
"""A small pickle can refer to the same object over and over."""
LOCAL_HEADER_BYTES = 30
REPACKED = "it was packed again after torch.save, so its tensors are not where torch looks for them"


class ParentsFile(io.RawIOBase):
    def __init__(self, size_bytes: int) -> None:
        self.size_bytes, self.position = size_bytes, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.size_bytes)[whence])
        return self.position

    def readinto(self, buffer: Any) -> int:
        length = max(0, min(len(buffer), self.size_bytes - self.position))
        print(json.dumps([self.position, length]), flush=True)
        buffer[:length] = sys.stdin.buffer.read(length)
        self.position += length
        return length


def listing(file: io.BufferedReader) -> dict[str, Any]:
    archive = zipfile.ZipFile(file)
    records = sorted(archive.infolist(), key=lambda record: record.header_offset)
    if any(record.compress_type != zipfile.ZIP_STORED for record in records):
        raise ValueError(REPACKED)
    starts = [*(record.header_offset for record in records), archive.start_dir]

    def described(tensor: torch.Tensor) -> list[Any]:
        """torch works an offset out from its own layout, so each is held against the archive's directory."""
        storage: Any = tensor.untyped_storage()
        start, size_bytes = storage._checkpoint_offset, storage.nbytes()
        record = records[(after := bisect_left(starts, start)) - 1]
        first = record.header_offset + LOCAL_HEADER_BYTES + len(record.filename)
        if record.file_size != size_bytes or not first <= start <= starts[after] - size_bytes:
            raise ValueError(REPACKED)
        offset = start + tensor.storage_offset() * tensor.element_size()
        return [str(tensor.dtype), tensor.shape, offset, None if tensor.is_contiguous() else tensor.stride()]

    file.seek(0)
    with torch.serialization.safe_globals([argparse.Namespace]):  # It only holds values, and older trainers save one.
        state = torch.load(file, map_location="meta", weights_only=True)
    distinct = {id(each): (path, each) for path, each in islice(_dictionaries(state, ()), MAX_VISITS)}
    dictionaries = {
        path: {str(name): described(tensor) for name, tensor in each.items() if torch.is_tensor(tensor)}
        for path, each in distinct.values()
        if any(torch.is_tensor(tensor) and str(name).endswith("weight") for name, tensor in each.items())
    }
    return {"dictionaries": dictionaries, "settings": _plain(state, MAX_DEPTH, count())}


def _dictionaries(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, dict[Any, Any]]]:
    if isinstance(value, dict) and len(path) < MAX_DEPTH:
        yield ".".join(path), value
        for key, inner in value.items():
            if not PASSED_OVER.search(str(key)):
                yield from _dictionaries(inner, (*path, str(key)))


def _plain(value: Any, depth: int, visits: Iterator[int]) -> Any:
    """What JSON can hold of it."""
    if next(visits) > MAX_VISITS:
        return None
    if isinstance(value, dict) and depth:
        kept = [(str(key), inner) for key, inner in value.items() if not torch.is_tensor(inner)][:MAX_SETTINGS]
        return {key: _plain(inner, depth - 1, visits) for key, inner in kept if not PASSED_OVER.search(key)}
    if isinstance(value, list | tuple) and depth and len(value) <= MAX_SETTINGS:
        return [_plain(inner, depth - 1, visits) for inner in value]
    return value[:MAX_TEXT] if isinstance(value, str) else value if isinstance(value, int | float) else None


def outcome(size_bytes: int) -> dict[str, Any]:
    try:
        return listing(io.BufferedReader(ParentsFile(size_bytes)))
    except pickle.UnpicklingError as error:  # Its message advises switching the restriction off.
        named = re.search(r"GLOBAL (\S+)|Unsupported operand \d+", str(error))
        return {"error": named[1] or named[0] if named else "an object that it does not know", "is_refused": True}
    except Exception as error:
        return {"error": str(error).partition("\n")[0][:200] or type(error).__name__}


if __name__ == "__main__":
    print(json.dumps(outcome(int(sys.argv[1]))), flush=True)
