"""A checkpoint as its headers and small files describe it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dflash_core.checkpoint.files import Files, Progress
from dflash_core.checkpoint.quantised import Weight, logical_weights
from dflash_core.checkpoint.tensors import Header, TensorInfo
from dflash_core.errors import InputError
from dflash_core.parsing.jsonfile import MAX_JSON_BYTES, JsonFile, read_json

MASK_EMBEDDING_FILE = "mask_embedding.pt"
SIDE_SUFFIXES = (".json", ".txt", ".model", ".jinja", ".tiktoken", ".py")


@dataclass(frozen=True, eq=False)
class Checkpoint:
    location: str
    """A path, Hub id or upload id that opens this same checkpoint again."""
    name: str
    files: Files
    headers: tuple[Header, ...]
    config: JsonFile | None
    notes: tuple[str, ...] = ()
    siblings: tuple[str, ...] = ()
    """Every checkpoint of the same training run, oldest first, if the location held several."""

    @cached_property
    def tensors(self) -> tuple[TensorInfo, ...]:
        return tuple(tensor for header in self.headers for tensor in header.tensors)

    @cached_property
    def weights(self) -> tuple[Weight, ...]:
        return logical_weights(self.tensors, self.config.content if self.config else {})

    @cached_property
    def parameters(self) -> int | None:
        """None for a config alone, or where packing hides a weight's shape."""
        counts = [weight.parameters for weight in self.weights]
        return None if not self.headers or None in counts else sum(filter(None, counts))

    @cached_property
    def size_bytes(self) -> int:
        return sum(tensor.size_bytes for tensor in self.tensors)

    @property
    def weight_files(self) -> list[str]:
        return [header.file for header in self.headers]

    @property
    def damage(self) -> str | None:
        return next((header.damage for header in self.headers if header.damage), None)

    @property
    def why_unrunnable(self) -> str | None:
        """The reason why no job can load the weights, or None."""
        if not self.headers:
            return f"{self.name} is a config with no weights. Point at the folder that holds its safetensors files."
        return self.damage or self.files.unavailable(self.weight_files)

    def fetch(self, progress: Progress) -> Path:
        """The local folder of the weights and their side files, downloaded if need be."""
        if self.why_unrunnable:
            raise InputError(self.why_unrunnable)
        side_files = [name for name in self.files.sizes if name.endswith(SIDE_SUFFIXES)]
        return self.files.fetch([*side_files, *self.weight_files], progress)


def read_json_file(files: Files, name: str) -> JsonFile | None:
    if name not in files.sizes:
        return None
    if files.sizes[name] > MAX_JSON_BYTES:
        raise InputError(f"{name} has {files.sizes[name]:,} bytes; JSON files may have {MAX_JSON_BYTES:,}.")
    return read_json(files.read(name, 0, files.sizes[name]), name)
