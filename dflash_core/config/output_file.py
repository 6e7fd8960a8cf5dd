"""Writing to a file that the user named. It never lands on an input, a model's file or the store, and loses nothing."""

import os
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

from dflash_core.checkpoint.file_names import DISTRIBUTED_SUFFIX, holds_weights, is_distributed
from dflash_core.checkpoint.formats.registry import SUFFIXES
from dflash_core.errors import InputError
from dflash_core.families.kind import is_language_models_config
from dflash_core.file_modes import OWNER_ONLY, restrict_to
from dflash_core.parsing.jsonfile import MAX_JSON_BYTES, read_json

SQLITE_MAGIC = b"SQLite format 3\0"
_WEIGHT_SUFFIXES = (*SUFFIXES, ".pkl", DISTRIBUTED_SUFFIX)
_ALWAYS_A_MODELS = re.compile(
    r"(tokenizer|tokenizer_config|special_tokens_map|added_tokens|vocab|chat_template|.*\.index)\.json|"
    r"(generation|adapter|hf_quant|quantize|\w*processor)_config\.json|train(er|ing)_state\.json|"
    r"(merges|vocab)\.txt|chat_template\.jinja|.*\.(model|tiktoken)"
)
_A_MODELS_BESIDE_WEIGHTS = re.compile(r"config\.json|params\.json|.*\.(py|jinja)|\.dflash-lens-export")


def require_outside_store(path: Path) -> None:
    """Of the data folder, only exports/ is for users' own files."""
    from dflash_core.store.home import EXPORTS, named_data_folder  # `config` needs no data folder, and must start fast.

    real, home = path.resolve(), named_data_folder().resolve()
    if real.is_relative_to(home) and home / EXPORTS not in real.parents:
        raise InputError(f"{path} is in the data folder, where only {home / EXPORTS} takes output. Name another.")


def require_no_input(path: Path, inputs: Iterable[Path]) -> None:
    """Links, hard ones too, are seen through."""
    for each in inputs:
        if path.exists() and each.exists() and path.samefile(each):
            raise InputError(f"{path} is an input of this command, so nothing is written to it. Name another.")


def require_replaceable(path: Path, inputs: Iterable[Path] = ()) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: name a file in a folder that exists.")
    require_outside_store(path)
    try:
        if path.is_file() and any(map(_is_a_models, (path, path.resolve()))):
            raise InputError(f"{path} is a model's own file, which is never replaced. Name another.")
        if path.is_file() and _start_of(path, len(SQLITE_MAGIC)) == SQLITE_MAGIC:
            raise InputError(f"{path} is a database, which is never replaced. Name another.")
    except OSError as error:
        raise InputError(f"{path} cannot be read, so it is not replaced: {error.strerror}.") from None
    require_no_input(path, inputs)


def _start_of(path: Path, size_bytes: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size_bytes)


def _is_a_models(path: Path) -> bool:
    name = path.name.lower()
    is_in_hub_cache = path.parent.name == "blobs" and path.parent.parent.name.startswith("models--")
    if is_in_hub_cache or name.endswith(_WEIGHT_SUFFIXES) or _ALWAYS_A_MODELS.fullmatch(name):
        return True
    if _A_MODELS_BESIDE_WEIGHTS.fullmatch(name):
        beside = [each.name for each in path.parent.iterdir()]
        if any(map(holds_weights, beside)) or is_distributed(beside):
            return True
    with suppress(InputError):
        return is_language_models_config(read_json(_start_of(path, MAX_JSON_BYTES + 1), path.name).content)
    return False


def write_keeping_earlier(path: Path, text: str, is_private: bool = False) -> Path | None:
    """Returns where a different file of that name was moved to. `is_private` makes the new file its owner's alone."""
    require_replaceable(path)
    data = text.encode()
    if path.parent == Path("/dev") or (path.exists() and not path.is_file()):  # Such as /dev/stdout, or a pipe.
        path.write_bytes(data)
        return None
    is_kept = path.is_file() and _start_of(path, len(data) + 1) not in (b"", data)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".dflash-lens-") as scratch:
        (new := Path(scratch, "new")).write_bytes(data)
        if is_private:
            new.chmod(OWNER_ONLY)
        restrict_to(new, filter(Path.exists, [path]))
        aside = unused_neighbour(path) if is_kept else None
        if aside:
            path.rename(aside)
        new.replace(path)
    return aside


def write_output(path: Path, text: str, is_private: bool = False) -> str:
    """As `write_keeping_earlier`, with a plain error. Returns a sentence on what was done."""
    try:
        aside = write_keeping_earlier(path, text.encode(errors="replace").decode(), is_private)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    return f"Wrote {path}." + (f" The earlier file is now {aside}." if aside else "")


def unused_neighbour(path: Path) -> Path:
    """Where what is at `path` is moved to make way."""
    return next(other for n in count(1) if not os.path.lexists(other := path.with_name(f"{path.name}.replaced-{n}")))
