"""The one list of weight formats."""

from collections.abc import Callable
from dataclasses import dataclass

from dflash_core.checkpoint.formats import gguf, safetensors, torch_file
from dflash_core.checkpoint.tensors import Header
from dflash_core.parsing.foreign import ZIP_MAGIC


@dataclass(frozen=True)
class WeightFormat:
    suffixes: tuple[str, ...]
    read_header: Callable[[str, int, Callable[[int, int], bytes]], Header]
    """Takes a file's name and size, and `read(start, length)`."""
    magic: bytes | None = None
    """The first bytes of every such file, if the format has any."""
    join_parts: Callable[[tuple[Header, ...]], tuple[Header, ...]] = tuple
    """Checks and completes the headers of all the files of one checkpoint."""


FORMATS = (
    WeightFormat((".safetensors",), safetensors.read_header),
    WeightFormat((".gguf",), gguf.read_header, gguf.MAGIC, gguf.join_parts),
    WeightFormat(torch_file.SUFFIXES, torch_file.read_header, ZIP_MAGIC),
)
SUFFIXES = tuple(suffix for each in FORMATS for suffix in each.suffixes)


def format_of(name: str, read: Callable[[int, int], bytes]) -> WeightFormat:
    """By the file's suffix, or else by its first bytes. The first format says what is wrong with any other file."""
    if by_suffix := [each for each in FORMATS if name.lower().endswith(each.suffixes)]:
        return by_suffix[0]
    return next((each for each in FORMATS if each.magic and read(0, len(each.magic)) == each.magic), FORMATS[0])
