"""The weights in a file of torch.save, which may be a whole training state.

Another process lists it, with torch's restricted loader. A tensor's bytes lie in the file as they do in safetensors,
so its values are then read like any others, and an optimiser's state never is.
"""

import hashlib
import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock, Semaphore, Timer
from typing import Any

from cachetools import LRUCache

from dflash_core.checkpoint.tensors import TORCH, Header, TensorInfo
from dflash_core.errors import InputError, PickleError
from dflash_core.formatting import format_value, human_bytes
from dflash_core.parsing.foreign import ZIP_MAGIC, refuse_wrong_file

SUFFIXES = (".pt", ".pth", ".bin", ".ckpt")
LISTER = Path(__file__).with_name("torch_lister.py")
TIMEOUT_S = 180
MAX_LISTING_BYTES = 100_000_000
END_BYTES = 4096
DTYPES = {
    "float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16", "bool": "BOOL", "uint8": "U8",
    "int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64", "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2",
}  # fmt: skip

Read = Callable[[int, int], bytes]


@dataclass(frozen=True)
class _Listing:
    content: dict[str, Any]
    ranges: list[tuple[int, int]]
    digest: bytes
    """Of the ranges that the loader read. The listing holds for any file that has the same bytes there."""


_listings = LRUCache[tuple[int, bytes], _Listing](512)
_listings_lock = Lock()
_listers = Semaphore(2)
"""Shards are read side by side, and each lister takes some 300 MB."""


def read_header(file: str, size_bytes: int, read: Read) -> Header:
    listing = _listed(file, size_bytes, read)
    dictionaries = listing["dictionaries"]
    if not dictionaries:
        keys = format_value(list(listing["settings"] or ()), 120)
        raise InputError(f"{file} holds no model's weights. Beside any optimiser's state, its keys are {keys}.")

    def likelihood(path: str) -> tuple[bool, bool, int]:
        names = dictionaries[path]
        return any(name.endswith("fc.weight") for name in names), "ema" not in path.lower(), len(names)

    path = max(dictionaries, key=likelihood)
    tensors = tuple(_tensor(file, size_bytes, name, *entry) for name, entry in dictionaries[path].items())
    settings = listing["settings"] if path else {}
    return Header(file, size_bytes, 0, tensors, {}, None, TORCH, found_under=path, settings=settings)


def read_settings(file: str, size_bytes: int, read: Read) -> Any:
    """Its plain values, without any tensors."""
    return _listed(file, size_bytes, read)["settings"]


def _tensor(
    file: str, size_bytes: int, name: str, dtype: str, shape: list[int], offset: int, strides: list[int] | None
) -> TensorInfo:
    if (known := DTYPES.get(dtype.removeprefix("torch."))) is None or not name.isprintable():
        raise InputError(f"In {file}, {format_value(name)} is a {dtype} tensor, which cannot be read.")
    tensor = TensorInfo(name, known, tuple(shape), offset, strides=tuple(strides or ()))
    if tensor.span_bytes < tensor.size_bytes or offset + tensor.span_bytes > size_bytes:
        raise InputError(f"In {file}, {format_value(name)} has more values than the file stores for it.")
    return tensor


def _listed(file: str, size_bytes: int, read: Read) -> dict[str, Any]:
    if not (start := read(0, min(512, size_bytes))).startswith(ZIP_MAGIC) or b".pkl" not in start:
        refuse_wrong_file(start, file)
        raise InputError(f"{file} is not a file of torch.save: it starts with {start[:16]!r}.")
    end = read(max(0, size_bytes - END_BYTES), min(END_BYTES, size_bytes))
    if b"PK\x05\x06" not in end:
        raise InputError(f"{file} is cut short: it lacks the directory that ends such a file. Save or copy it again.")
    key = size_bytes, hashlib.sha256(start + end).digest()
    with _listings_lock:
        known = _listings.get(key)
    if known is None or hashlib.sha256(b"".join(read(*each) for each in known.ranges)).digest() != known.digest:
        with _listers:
            known = _run_lister(file, size_bytes, read)
        with _listings_lock:
            _listings[key] = known
    if known.content.get("is_refused"):
        raise PickleError(
            f"{file} is refused by torch's restricted loader, because loading it would take "
            f"{format_value(known.content['error'], 120)}, which may run code. Nothing of it was run. Have its trainer "
            "save the weights alone."
        )
    if "error" in known.content:
        raise InputError(f"{file} cannot be read by torch: {known.content['error']}.")
    return known.content


def _run_lister(file: str, size_bytes: int, read: Read) -> _Listing:
    command, pipe = [sys.executable, "-P", str(LISTER), str(size_bytes)], subprocess.PIPE
    ranges, digest, total = list[tuple[int, int]](), hashlib.sha256(), 0
    with (
        suppress(BrokenPipeError),
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as lister,
    ):
        assert lister.stdin and lister.stdout
        (timer := Timer(TIMEOUT_S, lister.kill)).start()
        try:
            for line in lister.stdout:
                if isinstance(message := json.loads(line), dict):
                    return _Listing(message, ranges, digest.digest())
                start, length = message
                if (total := total + length) > MAX_LISTING_BYTES:
                    raise InputError(f"{file} has over {human_bytes(MAX_LISTING_BYTES)} of pickled objects.")
                if len(data := read(start, length)) != length:
                    raise InputError(f"{file} was cut short while it was being read.")
                ranges.append((start, length))
                digest.update(data)
                lister.stdin.write(data)
                lister.stdin.flush()
        finally:
            timer.cancel()
            lister.kill()
    raise InputError(f"{file} could not be listed: torch's loader crashed, or took over {TIMEOUT_S} s.")
