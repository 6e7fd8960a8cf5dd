"""Write a folder that engines load. The source is never changed."""

import json
import os
import shutil
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Any

from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.header import Header
from dflash_core.checkpoint.jsonfile import to_text
from dflash_core.checkpoint.listing import MASK_EMBEDDING_FILE
from dflash_core.errors import InputError
from dflash_core.pair.anatomy import plain_name
from dflash_core.pair.config import Config
from dflash_core.pair.pair import Pair
from dflash_core.pair.speculators import to_speculators
from dflash_core.units import human_bytes, some

WEIGHTS, CONFIG = "model.safetensors", "config.json"
COPY_BYTES = 16 * 2**20


class Format(StrEnum):
    DFLASH = "dflash"
    SPECULATORS = "speculators"


def formatted(pair: Pair, config: Config, format: Format) -> dict[str, Any]:
    if format is Format.DFLASH:
        return config.document
    if not config["target_layer_ids"]:
        raise InputError("The speculators format needs target_layer_ids, which this config lacks.")
    return to_speculators(config.document, pair.target.checkpoint.location, pair.target.architectures)


def export_drafter(
    pair: Pair,
    config: Config,
    folder: Path,
    *,
    format: Format = Format.DFLASH,
    overwrite: bool = False,
    progress: Progress = lambda _stage, _fraction: None,
) -> Path:
    """Write config.json and model.safetensors. Files appear in `folder` only once all of them are whole."""
    checkpoint, text = pair.drafter.checkpoint, to_text(formatted(pair, config, format))
    source = checkpoint.fetch(progress)
    side_files = [MASK_EMBEDDING_FILE] if pair.drafter.has_mask_embedding else []
    try:
        _check_destination(folder, source, overwrite, side_files)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".export-") as scratch:
            _write_weights(source, checkpoint.headers, Path(scratch, WEIGHTS), progress)
            for name in side_files:
                shutil.copyfile(checkpoint.files.fetch([name], progress) / name, Path(scratch, name))
            Path(scratch, CONFIG).write_text(text, encoding="utf-8")
            for name in (WEIGHTS, *side_files, CONFIG):
                Path(scratch, name).replace(folder / name)
    except OSError as error:
        raise InputError(f"The export to {folder} failed: {error.strerror}.") from None
    return folder


def _check_destination(folder: Path, source: Path, overwrite: bool, side_files: list[str]) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder to export to.")
    if folder.samefile(source):
        raise InputError(f"{folder} is the drafter's own folder, which an export never changes. Name another.")
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith(".export-"))
    if names and not overwrite:
        raise InputError(f"{folder} already holds {some(names)}. Name an empty folder, or ask to overwrite (--force).")
    loaded_too = (".safetensors", ".safetensors.index.json", MASK_EMBEDDING_FILE)
    if others := [name for name in names if name.endswith(loaded_too) and name not in (WEIGHTS, *side_files)]:
        raise InputError(f"{folder} holds {some(others)}, which engines would load with the export. Name another.")


def _write_weights(source: Path, headers: tuple[Header, ...], destination: Path, progress: Progress) -> None:
    if len(headers) == 1 and all(plain_name(tensor.name) == tensor.name for tensor in headers[0].tensors):
        try:
            os.link((source / headers[0].file).resolve(), destination)
        except OSError:
            pass  # Another file system, or one without links.
        else:
            return
    total = sum(header.size_bytes for header in headers)
    if total > (free := shutil.disk_usage(destination.parent).free):
        raise InputError(f"The export needs {human_bytes(total)}, but only {human_bytes(free)} is free there.")
    with destination.open("wb") as out:
        out.write(_merged_header(headers))
        for header in headers:
            with (source / header.file).open("rb") as shard:
                shard.seek(header.data_start)
                while piece := shard.read(COPY_BYTES):
                    out.write(piece)
                    progress("Writing model.safetensors", min(1.0, out.tell() / total))


def _merged_header(headers: tuple[Header, ...]) -> bytes:
    """The header of the shards' data laid end to end, under plain names."""
    metadata = {key: value for header in headers for key, value in header.metadata.items()}
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"} | metadata}
    base = 0
    for header in headers:
        for tensor in header.tensors:
            name, start = plain_name(tensor.name), base + tensor.offset
            if name in entries:
                raise InputError(f"Two tensors would both be named {name} once their prefixes are removed.")
            offsets = [start, start + tensor.size_bytes]
            entries[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
        base += header.size_bytes - header.data_start
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text
