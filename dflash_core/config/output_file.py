"""Writing a config or a report to a file that the user named, without losing what was there."""

from itertools import count
from pathlib import Path

from dflash_core.checkpoint.formats.registry import SUFFIXES
from dflash_core.errors import InputError
from dflash_core.families.kind import is_language_models_config
from dflash_core.parsing.jsonfile import MAX_JSON_BYTES, read_json


def require_replaceable(path: Path) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: name a file in a folder that exists.")
    if path.is_file() and _is_a_models(path):
        raise InputError(f"{path} is a model's own file, which is never replaced. Name another.")


def _is_a_models(path: Path) -> bool:
    if path.suffix in SUFFIXES or path.stat().st_size > MAX_JSON_BYTES:
        return True
    try:
        return is_language_models_config(read_json(path.read_bytes(), path.name).content)
    except (InputError, OSError):
        return False


def write_keeping_earlier(path: Path, text: str) -> Path | None:
    """Returns where a different file of that name was moved to."""
    require_replaceable(path)
    if not path.is_file() or path.read_bytes() in (b"", text.encode()):
        path.write_text(text, encoding="utf-8", newline="")
        return None
    aside = next(other for n in count(1) if not (other := path.with_name(f"{path.name}.replaced-{n}")).exists())
    temporary = path.with_name(f".{path.name}.new")
    try:
        temporary.write_text(text, encoding="utf-8", newline="")
        path.rename(aside)
        temporary.rename(path)
    finally:
        temporary.unlink(missing_ok=True)
    return aside
