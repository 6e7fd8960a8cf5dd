"""Reading the headers of the files that make one checkpoint."""

import re
import shlex
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from dflash_core.checkpoint.file_names import (
    INDEX_SUFFIX,
    SHARD,
    is_distributed,
    is_gguf_name,
    is_torch_name,
    natural_order,
)
from dflash_core.checkpoint.files import Files
from dflash_core.checkpoint.formats.registry import format_of
from dflash_core.checkpoint.formats.safetensors import MAX_TENSORS
from dflash_core.checkpoint.listing import read_json_file
from dflash_core.checkpoint.table import part_of
from dflash_core.checkpoint.tensors import SAFETENSORS, Header
from dflash_core.errors import InputError, PickleError
from dflash_core.formatting import format_value, join_truncated


def read_headers(files: Files, entry: str) -> tuple[Header, ...]:
    """The headers of the checkpoint that the file `entry` belongs to."""
    refuse_distributed(files, [entry])
    if entry.endswith(".index.json"):
        return _indexed(files, entry)
    if (shard := SHARD.fullmatch(entry)) and shard["suffix"] == ".safetensors":
        index = shard["stem"].rstrip("-_.") + INDEX_SUFFIX
        if index in files.sizes and entry in _weight_map(files, index).values():
            return _indexed(files, index)
    return _joined(_headers(files, _shard_set(entry)))


def head_files_beside(files: Files, headers: tuple[Header, ...]) -> tuple[Header, ...]:
    """Files such as mtp.safetensors that hold a model's MTP head and nothing else, if `headers` lack one."""
    own = {header.file for header in headers}
    names = [name for name in files.sizes if re.search(r"(?i)mtp.*\.safetensors$", name) and name not in own]
    if not names or headers[0].format != SAFETENSORS:
        return ()
    with suppress(InputError):
        found, stored = _headers(files, names), {tensor.name for header in headers for tensor in header.tensors}
        is_head = all(part_of(tensor.name) == "MTP" for header in found for tensor in header.tensors)
        if is_head and "embeddings" in map(part_of, stored) and _joined((*headers, *found)):
            return found
    return ()


def unnumbered_shards(files: Files, entries: list[str]) -> tuple[Header, ...] | None:
    """Several safetensors files are one checkpoint if no tensor name comes twice."""
    entries = [entry for entry in entries if not is_gguf_name(entry) and not is_torch_name(entry)]
    if len(entries) < 2 or "model.safetensors" in entries or any(SHARD.match(e) or ".index." in e for e in entries):
        return None
    try:
        _joined(_headers(files, entries[-2:]))  # Settles a folder of training steps without reading them all.
        return _joined(_headers(files, entries))
    except InputError:
        return None


def refuse_distributed(files: Files | None, names: Iterable[str]) -> None:
    """Its tensors' names are in .metadata, a pickle of a protocol that torch's restricted loader does not read."""
    if is_distributed(names):
        folder = (files.local_folder if files else None) or Path("FOLDER")
        converted = folder.with_name("model.pt") if folder.name == "model" else folder / "model.pt"
        command = ["python", "-m", "torch.distributed.checkpoint.format_utils", "dcp_to_torch", folder, converted]
        raise PickleError(
            f"{folder.name} is a PyTorch distributed checkpoint, which only an unrestricted loader reads. If you trust "
            f"it, convert it: {shlex.join(map(str, command))}"
        )


def _shard_set(name: str) -> list[str]:
    shard = SHARD.fullmatch(name)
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
    # Tools that drop or add an MTP head often leave the index as it was. The head's review says what follows.
    if differing := [name for name, _ in file_of.items() ^ weight_map.items() if part_of(name) != "MTP"]:
        name = min(differing)
        raise InputError(
            f"{index} and the shards disagree: the index puts {format_value(name)} in "
            f"{weight_map.get(name, 'no shard')}, "
            f"but it is in {file_of.get(name, 'none of them')}. They come from different saves: fetch them together."
        )
    return headers
