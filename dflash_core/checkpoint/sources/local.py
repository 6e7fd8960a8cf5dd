"""Checkpoints on this machine, by paths as people paste them."""

import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from dflash_core.checkpoint.assemble import assemble
from dflash_core.checkpoint.file_names import (
    DISTRIBUTED_SUFFIX,
    entry_points,
    gguf_entry_points,
    is_distributed,
    is_staging,
    is_torch_name,
    is_training_step,
    natural_order,
    without_links,
)
from dflash_core.checkpoint.files import LocalFiles, reading
from dflash_core.checkpoint.formats.registry import SUFFIXES
from dflash_core.checkpoint.gguf_roles import drafters_among
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.sources.allowed_paths import is_allowed_path, require_allowed_path
from dflash_core.errors import InputError

SEARCH_DEPTH = 2
MAX_SEARCHED_FOLDERS = 2000
_QUOTES = "\"'`“”‘’"


def unquoted(text: str) -> str:
    return text.strip().strip("\u200b\u202a\u202c\ufeff").strip(_QUOTES).strip()


def pasted_path(text: str) -> Path:
    """The first reading of `text` that exists: as it is, without quotes, or without a shell's escapes."""
    if not (plain := unquoted(text)):
        raise InputError("The name of a file or folder is empty. Give a path; the working directory is `.`")
    if "\0" in plain:
        raise InputError("A path cannot hold a NUL character.")
    if plain.startswith("file://"):
        plain = unquote(urlsplit(plain).path)
    readings = [os.path.abspath(os.path.expanduser(r)) for r in (text, plain, re.sub(r"\\(.)", r"\1", plain))]  # noqa: PTH100, PTH111
    return Path(next((reading for reading in readings if os.path.lexists(reading)), readings[1]))


def open_path(path: Path) -> Checkpoint:
    require_allowed_path(path)
    if not os.path.lexists(path):
        nearest = next(parent for parent in path.parents if os.path.lexists(parent))
        raise InputError(f"{path} does not exist: there is no {path.relative_to(nearest).parts[0]} in {nearest}.")
    with reading(path):
        if path.is_dir():
            return _open_folder(path)
    files = _allowed_files(path.parent)
    if path.name not in files.sizes:
        raise InputError(f"{path} is not a regular file or a folder.")
    return _with_drafters(assemble(files, str(path), name_of(path), path.name), path.parent)


def _with_drafters(checkpoint: Checkpoint, folder: Path) -> Checkpoint:
    if not checkpoint.is_gguf:
        return checkpoint
    names = drafters_among(gguf_entry_points(checkpoint.files.sizes), checkpoint.weight_files[0])
    return replace(checkpoint, drafters_beside=tuple(str(folder / name) for name in names))


def name_of(path: Path) -> str:
    """A display name. A file with a generic name, such as model.safetensors, is shown with its folder."""
    is_usual = path.name.startswith(("model", "config.", "pytorch_model", "training_state")) and path.suffix in (
        *SUFFIXES,
        ".json",
    )
    return f"{_folder_name(path.parent)}/{path.name}" if is_usual else _folder_name(path)


def _allowed_files(folder: Path) -> LocalFiles:
    """Engines read a whole folder, so none of its files may be a link that leads outside the allowed folders."""
    files = LocalFiles(folder)
    for name in files.sizes:
        require_allowed_path(folder / name)
    return files


def _open_folder(folder: Path) -> Checkpoint:
    main = folder / "refs" / "main"
    if is_allowed_path(main) and main.is_file() and (folder / "snapshots").is_dir():  # A repository in the Hub's cache.
        return open_path(folder / "snapshots" / Path(main.read_text(errors="replace").strip()).name)
    files = _allowed_files(folder)
    entries, below = entry_points(files.sizes), _inner_checkpoints(folder)
    is_converted = [child.name for child in below] == ["model"]
    has_own = bool(entries) and (
        not is_torch_name(entries[-1]) or "config.json" in files.sizes or is_converted or not below
    )
    inner = [child for child in below if is_training_step(child.name) or not has_own]
    if has_own or not inner:
        own = _with_drafters(assemble(files, str(folder), _folder_name(folder)), folder)
        return replace(own, siblings=(*map(str, inner), *(own.siblings or [own.location]))) if inner else own
    latest = _open_folder(inner[-1])
    if len(inner) == 1:
        return latest
    note = f"{folder.name} holds {len(inner)} checkpoints; opened the last by name, {inner[-1].relative_to(folder)}."
    return replace(latest, notes=(note, *latest.notes), siblings=tuple(map(str, inner)))


def _inner_checkpoints(folder: Path) -> list[Path]:
    """The nearest folders below that hold weights, as a trainer leaves them."""
    level = [folder]
    for _ in range(SEARCH_DEPTH):
        level = [child for parent in level for child in subfolders(parent)][:MAX_SEARCHED_FOLDERS]
        if found := [child for child in level if not is_staging(child.name) and _holds_a_model(child)]:
            return without_links(found)
    return []


def _holds_a_model(folder: Path) -> bool:
    """TorchSpec saves its optimiser in the same way as its model, in a folder beside it."""
    names = [entry.name for entry in folder.iterdir()]
    if is_distributed(names):
        return not re.search("optim|sched", folder.name)
    return bool(entry_points(names)) or any(folder.glob(f"model/*{DISTRIBUTED_SUFFIX}"))


def subfolders(folder: Path) -> list[Path]:
    children = (child for child in folder.iterdir() if not child.name.startswith(".") and os.access(child, os.R_OK))
    return sorted(
        (child for child in children if child.is_dir() and is_allowed_path(child)),
        key=lambda child: natural_order(child.name),
    )


def _folder_name(folder: Path) -> str:
    repository = folder.parent.parent.name
    if folder.parent.name == "snapshots" and repository.startswith("models--"):
        return repository.removeprefix("models--").replace("--", "/")
    return folder.name
