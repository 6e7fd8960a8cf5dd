"""A checkpoint as its headers and small files describe it."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dflash_core.checkpoint.files import Files, Progress
from dflash_core.checkpoint.metadata import Value
from dflash_core.checkpoint.quantised import Weight, logical_weights
from dflash_core.checkpoint.tensors import GGUF, SAFETENSORS, Header, TensorInfo
from dflash_core.errors import InputError
from dflash_core.parsing.jsonfile import MAX_JSON_BYTES, JsonFile, read_json

MASK_EMBEDDING_FILE, MODELOPT_STATE = "mask_embedding.pt", "modelopt_state.pth"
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
    unindexed_files: tuple[str, ...] = ()
    """Those of its weight files that its index leaves out. Only an MTP head's are looked for."""
    drafters_beside: tuple[str, ...] = ()
    """The GGUF drafters that are published with this target, the likeliest first."""

    @cached_property
    def tensors(self) -> tuple[TensorInfo, ...]:
        return tuple(tensor for header in self.headers for tensor in header.tensors)

    @property
    def format(self) -> str:
        return self.headers[0].format if self.headers else SAFETENSORS

    @property
    def served_format(self) -> str:
        """The format in which an engine gets it. A torch file is exported to safetensors."""
        return GGUF if self.is_gguf else SAFETENSORS

    @property
    def found_under(self) -> str:
        """Empty unless its tensors are only a part of what its files hold."""
        return self.headers[0].found_under if self.headers else ""

    @property
    def is_gguf(self) -> bool:
        return self.format == GGUF

    @property
    def metadata(self) -> dict[str, str]:
        """The metadata as readable text."""
        return dict(ChainMap(*(header.metadata for header in self.headers)))

    @property
    def gguf_values(self) -> Mapping[str, Value]:
        """Empty for any other format. Of a split file, only the first part has the model's."""
        return self.headers[0].values if self.headers else {}

    def gguf_value(self, key: str) -> Any:
        """None for a key that it lacks."""
        return self.gguf_values[key].content if key in self.gguf_values else None

    @property
    def gguf_architecture(self) -> str | None:
        return str(self.gguf_value("general.architecture")) if self.is_gguf else None

    @property
    def gguf_fork(self) -> str:
        """Empty unless it has a fork's names, which are read here as upstream's."""
        return self.headers[0].fork if self.headers else ""

    @cached_property
    def weights(self) -> tuple[Weight, ...]:
        return logical_weights(self.tensors, self.config.content if self.config else {})

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...] | None]:
        """By each weight's usual name, so they are the same in every format."""
        return {weight.name: weight.shape for weight in self.weights}

    @cached_property
    def parameters(self) -> int | None:
        """None for a config alone, or where packing hides a weight's shape."""
        counts = [weight.parameters for weight in self.weights]
        return None if not self.headers or None in counts else sum(filter(None, counts))

    @cached_property
    def size_bytes(self) -> int:
        return sum(tensor.size_bytes for tensor in self.tensors)

    @property
    def bits_a_weight(self) -> float | None:
        return round(8 * self.size_bytes / self.parameters, 2) if self.parameters else None

    @property
    def weight_files(self) -> list[str]:
        return [header.file for header in self.headers]

    def place_of(self, tensor: TensorInfo) -> tuple[str, int]:
        """The file that holds a tensor, and the byte at which its data starts."""
        header = self._header_of[tensor.name]
        return header.file, header.data_start + tensor.offset

    @cached_property
    def _header_of(self) -> dict[str, Header]:
        return {tensor.name: header for header in self.headers for tensor in header.tensors}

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
        side_files = [name for name in self.files.sizes if name.endswith(SIDE_SUFFIXES) and not self.is_gguf]
        return self.files.fetch([*side_files, *self.weight_files], progress)


def read_json_file(files: Files, name: str) -> JsonFile | None:
    if name not in files.sizes:
        return None
    if files.sizes[name] > MAX_JSON_BYTES:
        raise InputError(f"{name} has {files.sizes[name]:,} bytes; JSON files may have {MAX_JSON_BYTES:,}.")
    return read_json(files.read(name, 0, files.sizes[name]), name)
