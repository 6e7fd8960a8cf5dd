"""The space that recorded traces take. They are a cache: clearing them loses only time."""

import json
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from dflash_core.errors import InputError
from dflash_core.formatting import human_bytes, plural
from dflash_core.settings import current_settings, variable
from dflash_core.store.file_stamp import file_stamp
from dflash_core.store.home import data_folder

TRACES_RESOURCE = "traces"
MAX_HEADER_BYTES = 1_000_000
# The last is the name under which the safetensors library writes a file.
_TRACE_PATH = re.compile(r"[0-9a-f]{24}/(([0-9a-f]{24}|borrowed|\d+\.part)\.safetensors|\.tmp\w+)")


def trace_files() -> list[Path]:
    """Every file that is shown to be a trace, including the unfinished ones that a killed job left."""
    root, found = data_folder("traces"), []
    for path in root.glob("*/*"):
        is_named_so = _TRACE_PATH.fullmatch(str(path.relative_to(root))) and not path.is_symlink()
        if is_named_so and (stamp := file_stamp(path)) and _holds_a_trace(path, stamp.inode, stamp.size_bytes):
            found.append(path)
    return sorted(found)


@lru_cache(100_000)
def _holds_a_trace(path: Path, _inode: int, _size_bytes: int) -> bool:
    """By its safetensors header, which a file that was cut short has too."""
    with suppress(OSError, ValueError, TypeError, AttributeError), path.open("rb") as file:
        header = json.loads(file.read(min(MAX_HEADER_BYTES, int.from_bytes(file.read(8), "little"))))
        metadata = header.pop("__metadata__", None) or {}
        is_prompts = "prompt_length" in metadata and all(re.fullmatch(r"tokens|layer\.\d+", name) for name in header)
        return is_prompts or set(header) in ({"embedding"}, {"embedding", "head"})
    return False


def traces_size_bytes() -> int:
    return _size_bytes(trace_files())


def _size_bytes(files: Collection[Path]) -> int:
    total = 0
    for path in files:
        with suppress(FileNotFoundError):  # A job may be replacing it.
            total += path.stat().st_size
    return total


def make_room(size_bytes: int, needed: Collection[Path], in_use_since: float) -> int:
    """Drop the least recently used files until `size_bytes` more fit, but none that a running job has touched.

    Returns how many bytes fit then.
    """
    cap, used = current_settings().trace_cap_bytes, traces_size_bytes()
    for path in sorted(trace_files(), key=lambda path: path.stat().st_mtime):
        if used + size_bytes > cap and path not in needed and path.stat().st_mtime < in_use_since:
            used -= path.stat().st_size
            path.unlink()
    if used + size_bytes > cap:
        raise InputError(
            f"This trace needs more than the {human_bytes(cap)} that traces may take. Use fewer prompts or new tokens, "
            f"or raise {variable('trace_cap_gb')}."
        )
    if size_bytes > (free := shutil.disk_usage(data_folder("traces")).free):
        raise InputError("The disk is too full for this trace. Free some space, or clear the traces.")
    return min(cap - used, free)


def describe_traces(files: Collection[Path]) -> str:
    return f"{plural(len(files), 'trace file')} of {human_bytes(_size_bytes(files))}"
