"""Prints one engine's table. A class that does not import without CUDA is left out, and so is unknown."""

import json
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from dflash_lens_probe.stand_ins import allow_missing_torchvision

METHODS = "dflash dspark eagle3"
DRAFTER = re.compile("dflash|dspark|eagle|draft|assistant|xpress|mtp|nextn", re.IGNORECASE)


def vllm_table() -> dict[str, Any]:
    import vllm
    from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS
    from vllm.model_executor.models import registry
    from vllm.model_executor.models.interfaces import supports_eagle3

    targets = {}
    for name in {**registry._TEXT_GENERATION_MODELS, **registry._MULTIMODAL_MODELS}:
        with suppress(Exception):
            targets[name] = METHODS if supports_eagle3(registry.ModelRegistry.models[name].load_model_cls()) else ""
    drafters = registry._SPECULATIVE_DECODING_MODELS
    return _table(vllm.__version__, list(drafters), QUANTIZATION_METHODS, targets)


def sglang_table() -> dict[str, Any]:
    """A class that hands unknown attributes on to a part of itself may have a hook that the class does not show."""
    import sglang
    from sglang.srt.layers.quantization import QUANTIZATION_METHODS
    from sglang.srt.models.registry import ModelRegistry
    from torch.nn import Module

    targets = {}
    for name, model in ModelRegistry.models.items():
        hooks = [each for each in METHODS.split() if hasattr(model, f"set_{each}_layers_to_capture")]
        methods = sorted({*hooks, *(["dspark"] if "dflash" in hooks else [])})
        shows_all = getattr(model, "__getattr__", None) is Module.__getattr__
        if not DRAFTER.search(name) and (shows_all or methods == METHODS.split()):
            targets[name] = " ".join(methods)
    drafters = list(filter(DRAFTER.search, ModelRegistry.models))
    return _table(sglang.__version__, drafters, list(QUANTIZATION_METHODS), targets)


def llamacpp_table() -> dict[str, Any]:
    """Targets are listed by GGUF architecture, and by the classes that its converter turns into each."""
    import conversion
    import gguf

    root = Path(conversion.__file__).parent.parent
    targets = {name: METHODS if is_tapped else "" for name, is_tapped in _tapped_architectures(root / "src").items()}
    drafters = []
    for name in conversion.TEXT_MODEL_MAP:
        with suppress(Exception):
            architecture = gguf.MODEL_ARCH_NAMES[conversion.get_model_class(name).model_arch]
            if DRAFTER.search(name):
                drafters.append(name)
            else:
                targets[name] = targets[architecture]
    (package,) = root.parent.glob("xllamacpp-*.tar.gz")
    return _table("b" + package.name.split(".")[-3], drafters, [], targets)


def _tapped_architectures(source: Path) -> dict[str, bool]:
    """A graph can be tapped if its code stores `t_layer_inp`. Some models take their graph from another."""
    names = dict(re.findall(r'\{ (LLM_ARCH_\w+), +"([^"]+)" +\}', (source / "llama-arch.cpp").read_text()))
    made = re.findall(r"case (LLM_ARCH_\w+):\s+return new (llama_model_\w+)", (source / "llama-model.cpp").read_text())
    declared = re.findall(r"^struct (llama_model_\w+)(.*?)^\};", (source / "models/models.h").read_text(), re.S | re.M)
    borrowed = {model: found[1] for model, body in declared if (found := re.search(r"using graph = (\w+)::", body))}
    graphs = {
        model: "t_layer_inp" in text
        for text in map(Path.read_text, source.glob("models/*.cpp"))
        for model in re.findall(r"^(llama_model_\w+)::graph(?:<\w+>)?::graph\(", text, re.M)
    }
    return {names[arch]: graphs[owner] for arch, model in made if (owner := borrowed.get(model, model)) in graphs}


def _table(version: str, drafters: list[str], quantisations: list[str], targets: dict[str, str]) -> dict[str, Any]:
    return {
        "version": version,
        "drafter_classes": sorted(drafters),
        "quantisations": sorted(quantisations),
        "methods_by_target": dict(sorted(targets.items())),
    }


if __name__ == "__main__":
    allow_missing_torchvision()
    print(json.dumps({"vllm": vllm_table, "sglang": sglang_table, "llamacpp": llamacpp_table}[sys.argv[1]]()))
