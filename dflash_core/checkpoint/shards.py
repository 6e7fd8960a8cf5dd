"""Which of a folder's files make one checkpoint."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from dflash_core.checkpoint.files import Files
from dflash_core.checkpoint.formats.registry import SUFFIXES, format_of
from dflash_core.checkpoint.formats.safetensors import MAX_TENSORS
from dflash_core.checkpoint.listing import read_json_file
from dflash_core.checkpoint.tensors import Header
from dflash_core.errors import InputError
from dflash_core.formatting import format_value, join_truncated
from dflash_core.parsing.foreign import DISTRIBUTED, DISTRIBUTED_SUFFIX, PICKLE, PICKLE_SUFFIXES

INDEX_SUFFIX = ".safetensors.index.json"
_SHARD = re.compile(r"(?P<stem>.*?)(?P<number>\d{1,5})-of-(?P<count>\d{1,5})(?P<suffix>\.safetensors|\.gguf)")
_NOT_WEIGHTS = re.compile(
    r"\.|(.*[_.-])?(optim|scheduler|rng_state|train(er|ing)_(state|args)|mask_embedding)(?!.*\.gguf$)|"
    r"(.*[_.-])?mmproj.*\.gguf$|imatrix.*\.gguf$|.*imatrix\.gguf$"  # A vision tower, and statistics for quantising.
)


def natural_order(name: str) -> list[tuple[int, str]]:
    """Sorts checkpoint-900 before checkpoint-1000."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d{1,18})", name)]


def shard_family(name: str) -> str:
    """A key that is equal for all numbered shards of one checkpoint. Any other file's key is its name."""
    return _SHARD.sub(r"\g<stem>*-of-\g<count>\g<suffix>", name)


def holds_weights(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not _NOT_WEIGHTS.match(name)


def is_gguf_name(name: str) -> bool:
    return name.lower().endswith(".gguf")


def is_training_step(folder_name: str) -> bool:
    """True for a name such as checkpoint-500, and false for a model's other folders, such as `original`."""
    return folder_name[-1:].isdecimal()


def entry_points(names: Iterable[str]) -> list[str]:
    """One file name for each checkpoint in a folder: its index, one of its shards or its only file.

    The checkpoint to open by default comes last. That is a GGUF only if there is no other.
    """
    ordered = sorted(names, key=natural_order)
    indexes = [name for name in ordered if name.endswith(INDEX_SUFFIX) and not _NOT_WEIGHTS.match(name)]
    weights = [name for name in ordered if holds_weights(name) and not is_gguf_name(name)]
    if indexes and "model.safetensors" not in weights:
        return gguf_entry_points(ordered) + sorted(indexes, key=lambda name: name.startswith("model."))
    one_of_each = {shard_family(name): name for name in weights}
    return gguf_entry_points(ordered) + sorted(one_of_each.values(), key=lambda name: name == "model.safetensors")


def gguf_entry_points(paths: Iterable[str]) -> list[str]:
    """The first part of each GGUF, which is the one that llama.cpp is given."""
    first: dict[str, str] = {}
    for path in sorted(paths, key=natural_order):
        if is_gguf_name(path) and holds_weights(path.rpartition("/")[2]):
            first.setdefault(shard_family(path), path)
    return list(first.values())


def read_headers(files: Files, entry: str) -> tuple[Header, ...]:
    """The headers of the checkpoint that the file `entry` belongs to."""
    if entry.endswith(DISTRIBUTED_SUFFIX):
        raise InputError(f"{entry} {DISTRIBUTED}")
    if entry.endswith(".index.json"):
        return _indexed(files, entry)
    if (shard := _SHARD.fullmatch(entry)) and not is_gguf_name(entry):
        index = shard["stem"].rstrip("-_.") + INDEX_SUFFIX
        if index in files.sizes and entry in _weight_map(files, index).values():
            return _indexed(files, index)
    return _joined(_headers(files, _shard_set(entry)))


def unnumbered_shards(files: Files, entries: list[str]) -> tuple[Header, ...] | None:
    """Several safetensors files are one checkpoint if no tensor name comes twice."""
    entries = [entry for entry in entries if not is_gguf_name(entry)]
    if len(entries) < 2 or "model.safetensors" in entries or any(_SHARD.match(e) or ".index." in e for e in entries):
        return None
    try:
        _joined(_headers(files, entries[-2:]))  # Settles a folder of training steps without reading them all.
        return _joined(_headers(files, entries))
    except InputError:
        return None


def why_no_weights(names: Iterable[str]) -> str | None:
    """Name a file that holds the weights in a form that we do not read."""
    for name in sorted(names):
        if name.endswith(DISTRIBUTED_SUFFIX):
            return f"{name} {DISTRIBUTED}"
        if name.endswith(PICKLE_SUFFIXES) and not _NOT_WEIGHTS.match(name):
            return f"{name} {PICKLE}"
    return None


def _shard_set(name: str) -> list[str]:
    shard = _SHARD.fullmatch(name)
    if not shard or not 0 < int(shard["number"]) <= int(shard["count"]):
        return [name]
    width = len(shard["count"]) if len(shard["number"]) == len(shard["count"]) else 0
    ending = f"-of-{shard['count']}{shard['suffix']}"
    return [f"{shard['stem']}{i:0{width}}{ending}" for i in range(1, int(shard["count"]) + 1)]


def _headers(files: Files, names: list[str]) -> tuple[Header, ...]:
    if missing := [name for name in names if name not in files.sizes]:
        raise InputError(
            f"{len(missing)} of {len(names)} shards missing: {join_truncated(missing)}. Download or copy them too."
        )
    found = format_of(names[0], partial(files.read, names[0]))
    with ThreadPoolExecutor(max_workers=8) as pool:
        headers = pool.map(lambda name: found.read_header(name, files.sizes[name], partial(files.read, name)), names)
        return found.join_parts(tuple(headers))


def _joined(headers: tuple[Header, ...]) -> tuple[Header, ...]:
    file_of: dict[str, str] = {}
    for header in headers:
        for tensor in header.tensors:
            if (first := file_of.setdefault(tensor.name, header.file)) != header.file:
                raise InputError(
                    f"Tensor {format_value(tensor.name)} is in both {first} and {header.file}, so they are "
                    "not shards of "
                    "one checkpoint."
                )
    if len(file_of) > MAX_TENSORS:
        raise InputError(f"The shards list {len(file_of):,} tensors; the limit is {MAX_TENSORS:,}.")
    return headers


def _weight_map(files: Files, index: str) -> dict[str, str]:
    file = read_json_file(files, index)
    weight_map = file.content.get("weight_map") if file else None
    if not isinstance(weight_map, dict) or not weight_map or not all(isinstance(v, str) for v in weight_map.values()):
        raise InputError(f"{index} has no weight_map from tensor names to shard files, so it is not a shard index.")
    return weight_map


def _indexed(files: Files, index: str) -> tuple[Header, ...]:
    weight_map = _weight_map(files, index)
    headers = _joined(_headers(files, sorted(set(weight_map.values()), key=natural_order)))
    file_of = {tensor.name: header.file for header in headers for tensor in header.tensors}
    if file_of != weight_map:
        name = min(name for name, _ in file_of.items() ^ weight_map.items())
        raise InputError(
            f"{index} and the shards disagree: the index puts {format_value(name)} in "
            f"{weight_map.get(name, 'no shard')}, "
            f"but it is in {file_of.get(name, 'none of them')}. They come from different saves: fetch them together."
        )
    return headers
