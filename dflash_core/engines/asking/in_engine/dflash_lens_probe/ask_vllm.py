"""Asks vLLM. The argument is a folder with question.json, drafter/config.json and target/config.json."""

import os
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from .answering import BUILDING_DRAFTER, READING_DRAFTER, STAGE, Answer, Ask, answer_once, epsilon_of, rope_of
from .stand_ins import allow_missing_torchvision, join_group_of_one
from .watching import LoadWatcher

LOAD_FORMAT = "dflash_lens_listing"
RUNNER = "vllm.v1.worker.gpu.spec_decode"
LOADERS = {"dflash": "dflash", "dspark": "dspark", "eagle3": "eagle"}
"""By method, the package of the V2 runner that loads the drafter and lends it the target's embedding and head."""


class StandInTarget(nn.Module):
    """As much of a target as a drafter borrows."""

    def __init__(self, vocab_size: int, hidden_size: int) -> None:
        super().__init__()
        self.model = nn.Module()
        self.model.embed_tokens = nn.Embedding(vocab_size, hidden_size, device="meta")
        self.lm_head = nn.Linear(hidden_size, vocab_size, bias=False, device="meta")


def prepare() -> Ask:
    """Import vLLM and set it up for one process, without a port or a card."""
    allow_missing_torchvision()
    import vllm.platforms

    is_gpu_build = not vllm.platforms.resolve_current_platform_cls_qualname().endswith("CpuPlatform")
    if is_gpu_build:  # It is asked as if on a CPU, so that it takes no card. On one it would choose the V2 runner.
        os.environ["VLLM_TARGET_DEVICE"] = "cpu"
        os.environ.setdefault("VLLM_USE_V2_MODEL_RUNNER", "1")
        vllm.platforms._current_platform = None

    from vllm.model_executor.models import registry

    registry._run_in_subprocess = lambda inspect: inspect()  # That process would import vLLM once more for each class.
    import_module("vllm.engine.arg_utils")
    join_group_of_one()
    return lambda folder, question, answer: _ask(folder, question, answer, is_gpu_build)


def _ask(folder: Path, question: dict[str, Any], answer: Answer, is_gpu_build: bool) -> None:
    import vllm
    from vllm.config import set_current_vllm_config
    from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.model_loader.utils import get_model_cls
    from vllm.model_executor.models.interfaces import supports_eagle3

    answer["version"] = vllm.__version__
    method, watcher = question["method"], LoadWatcher(question["tensors"])
    _register_loader(watcher)
    common = {
        "model": str(folder / "target"),
        "load_format": LOAD_FORMAT,
        "trust_remote_code": question["trust_remote_code"],
        "skip_tokenizer_init": True,
        "language_model_only": True,
        "enforce_eager": True,
    }
    target_class = get_model_cls(EngineArgs(**common).create_engine_config().model_config)
    package = LOADERS[method]
    load = getattr(import_module(f"{RUNNER}.{package}.utils"), f"load_{package}_model")

    is_up_to_the_card = is_gpu_build and question["is_quantised"]
    answer[STAGE] = None if is_up_to_the_card else READING_DRAFTER
    speculation = {"method": method, "model": str(folder / "drafter"), "num_speculative_tokens": question["drafts"]}
    config = EngineArgs(**common, speculative_config=speculation).create_engine_config()
    answer["runner"] = "V2" if config.use_v2_model_runner else "V1"
    if not supports_eagle3(target_class):
        raise RuntimeError(f"{target_class.__name__} does not support the EAGLE3 interface, which taps its layers.")
    target = StandInTarget(config.model_config.get_vocab_size(), config.model_config.get_hidden_size())
    answer["model_class"] = get_model_cls(config.speculative_config.draft_model_config).__name__

    answer[STAGE] = None if is_up_to_the_card else BUILDING_DRAFTER
    with set_current_vllm_config(config):
        init_distributed_environment(1, 0, "unused://", 0, "fake")
        ensure_model_parallel_initialized(1, 1)
        with watcher:
            model = load(target, config)
        answer |= {"taps": _taps(config), "rms_norm_eps": epsilon_of(model)}
        answer["mask_token_id"] = None if method == "eagle3" else _mask_token(config)

    answer[STAGE] = None
    token_map = getattr(model, "draft_id_to_target_id", None)
    answer["token_map_rows"] = len(token_map) if token_map is not None and watcher.was_loaded(token_map) else None
    answer |= watcher.report(model, [*target.parameters(), *_with_defaults(model)]) | _settings(model, target)


def _register_loader(watcher: LoadWatcher) -> None:
    from vllm.model_executor.model_loader import register_model_loader
    from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.utils.torch_utils import set_default_torch_dtype

    class ListingLoader(DefaultModelLoader):  # type: ignore[misc]
        def get_all_weights(self, *_: Any) -> Any:
            return watcher.weights()

        def load_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> Any:
            with set_default_torch_dtype(model_config.dtype), torch.device("meta"):
                model = initialize_model(vllm_config=vllm_config, model_config=model_config, prefix=prefix)
                self.load_weights(model, model_config)
            return model

    register_model_loader(LOAD_FORMAT)(ListingLoader)


def _taps(config: Any) -> list[int]:
    """vLLM counts layer inputs, and the answer counts outputs."""
    if config.use_v2_model_runner:
        inputs = import_module(f"{RUNNER}.eagle.eagle3_utils").get_eagle3_aux_layers_from_config(
            config.speculative_config
        )
    else:
        runner = import_module("vllm.v1.worker.gpu_model_runner").GPUModelRunner
        inputs = runner._get_eagle3_aux_layers_from_config(config)
    if not inputs:
        from vllm.model_executor.models.interfaces import SupportsEagle3

        target = SimpleNamespace(layers=range(config.model_config.get_total_num_hidden_layers()))
        inputs = SupportsEagle3.get_eagle3_default_aux_hidden_state_layers(target)
    return [layer - 1 for layer in inputs]


def _mask_token(config: Any) -> int:
    """The V2 runner's speculator makes checks of its own."""
    if config.use_v2_model_runner:
        speculator = import_module(RUNNER).init_speculator(config, torch.device("meta"), None)
        return int(speculator.parallel_drafting_token_id)
    drafter = config.speculative_config.draft_model_config.hf_config
    return int(import_module(f"{RUNNER}.utils").get_parallel_drafting_token_id(drafter))


def _with_defaults(model: Any) -> list[torch.Tensor]:
    """The mask embedding comes from a file of its own, and a cache's scales are 1 unless they are stored."""
    optional = ("mask_embedding", "q_scale", "k_scale", "v_scale", "prob_scale")
    return [parameter for name, parameter in model.named_parameters() if name.rpartition(".")[2] in optional]


def _settings(model: Any, target: StandInTarget) -> Answer:
    layers = [
        {
            "window": getattr(getattr(layer.self_attn, "attn", None), "sliding_window", None),
            "causal": bool(getattr(layer.self_attn, "causal", True)),
            **rope_of(layer.self_attn),
        }
        for layer in model.model.layers
    ]
    fc = getattr(model.model, "fc", None)
    return {
        "layers": layers,
        "fc_width": getattr(fc, "input_size", None),
        "head": "target" if model.lm_head is target.lm_head else "own",
        "head_rows": model.logits_processor.vocab_size,
    }


if __name__ == "__main__":
    answer_once(prepare)
