"""The engines that review rules were written for. A rule says nothing about an engine that it does not name."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dflash_core.checkpoint.tensors import GGUF, SAFETENSORS
from dflash_core.target.quantisation import TRANSFORMERS_METHODS

AUTHORS, VLLM, SGLANG, LLAMACPP = "dflash", "vllm", "sglang", "llamacpp"
PYTORCH_ENGINES = (AUTHORS, VLLM, SGLANG)
PYTORCH_SERVERS = (VLLM, SGLANG)
SERVER_ENGINES = (*PYTORCH_SERVERS, LLAMACPP)
REVIEWED_ENGINES = (*PYTORCH_ENGINES, LLAMACPP)

TABLES = Path(__file__).with_name("tables")
"""What `scripts.engine_tables` read in each server's package."""


@dataclass(frozen=True)
class Loader:
    """What a review knows of the program that loads a drafter."""

    label: str
    version: str
    """The one whose source the rules were written from."""
    quantisations: frozenset[str] = frozenset()
    """The `quant_method`s that it loads."""
    weight_format: str = SAFETENSORS
    drafter_classes: frozenset[str] = frozenset()
    """Those that it registers. For llama.cpp, those that its converter does."""
    methods_by_target: Mapping[str, str] = field(default_factory=dict)
    """By a target's class or GGUF architecture, the methods for which it can tap its layers, with spaces between."""

    @property
    def label_with_version(self) -> str:
        return f"{self.label} {self.version}"

    def can_tap(self, target: str | None, method: str) -> bool | None:
        """None for a target that the table lacks."""
        methods = self.methods_by_target.get(target or "")
        return None if methods is None else method in methods.split()


def _server(name: str, label: str, weight_format: str = SAFETENSORS) -> Loader:
    table = json.loads((TABLES / f"{name}.json").read_bytes())
    quantisations, classes = frozenset(table["quantisations"]), frozenset(table["drafter_classes"])
    return Loader(label, table["version"], quantisations, weight_format, classes, table["methods_by_target"])


LOADERS = {
    AUTHORS: Loader("Authors' package", "(dflash 0.1.0)", TRANSFORMERS_METHODS),
    VLLM: _server(VLLM, "vLLM"),
    SGLANG: _server(SGLANG, "SGLang"),
    LLAMACPP: _server(LLAMACPP, "llama.cpp", GGUF),
}
"""Every review gives each of these a verdict."""
