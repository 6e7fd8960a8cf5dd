"""Asks SGLang. The argument is a folder with question.json, drafter/config.json and target/config.json.

Its server refuses DFlash and DSpark without a GPU. So this sets it up for the target alone, on the CPU, and then calls
what its runner would call: the config parsers, the target's hook, the drafter's class and its loader.
"""

from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch

from .answering import BUILDING_DRAFTER, READING_DRAFTER, STAGE, Answer, Ask, answer_once, epsilon_of, rope_of
from .stand_ins import allow_missing_torchvision, join_group_of_one
from .watching import LoadWatcher


def prepare() -> Ask:
    allow_missing_torchvision()
    import_module("sglang.srt.models.registry")
    join_group_of_one()
    return _ask


def _ask(folder: Path, question: dict[str, Any], answer: Answer) -> None:
    import sglang
    from sglang.srt.configs.load_config import LoadConfig
    from sglang.srt.configs.model_config import ModelConfig
    from sglang.srt.model_loader.loader import _get_quantization_config, _initialize_model
    from sglang.srt.model_loader.utils import get_model_architecture, set_default_torch_dtype

    answer["version"] = sglang.__version__
    method, watcher = question["method"], LoadWatcher(question["tensors"])
    arguments = _set_up(folder, question)
    target = ModelConfig.from_server_args(arguments)
    target_class = get_model_architecture(target)[0]

    is_up_to_the_card = question["is_quantised"]
    answer[STAGE] = None if is_up_to_the_card else READING_DRAFTER
    config = ModelConfig.from_server_args(arguments, model_path=str(folder / "drafter"), is_draft_model=True)
    _require_importable(config.hf_config.architectures)
    answer |= {"taps": _taps(method, arguments, target, target_class), "mask_token_id": _mask(method, config, target)}

    answer[STAGE] = None if is_up_to_the_card else BUILDING_DRAFTER
    with set_default_torch_dtype(config.dtype), torch.device("meta"), watcher:
        model = _initialize_model(config, LoadConfig(), _get_quantization_config(config, LoadConfig()))
        answer["model_class"] = type(model).__name__
        model.load_weights(watcher.weights())
    answer["rms_norm_eps"] = epsilon_of(model)

    answer[STAGE] = None
    watcher.note_kept(token_map := getattr(model, "hot_token_id", None))
    inner = getattr(model, "model", model)
    has_head = method == "eagle3" and not getattr(model, "load_lm_head_from_target", False)
    borrowed = [inner.embed_tokens.weight, *([] if has_head else [model.lm_head.weight])] if method == "eagle3" else []
    answer |= watcher.report(model, borrowed) | {
        "layers": [_layer(layer.self_attn) for layer in getattr(inner, "layers", None) or [inner.midlayer]],
        "fc_width": getattr(inner.fc, "in_features", None) or inner.fc.input_size,
        "head": ("embedding" if model.lm_head is inner.embed_tokens else "own") if has_head else "target",
        "token_map_rows": None if token_map is None else len(token_map),
        "head_rows": model.logits_processor.vocab_size if has_head else target.vocab_size,
    }


def _set_up(folder: Path, question: dict[str, Any]) -> Any:
    from sglang.srt.distributed import parallel_state
    from sglang.srt.runtime_context import SpawnRanks, get_context, publish
    from sglang.srt.server_args import ServerArgs

    arguments = ServerArgs(
        model_path=str(folder / "target"),
        device="cpu",
        disable_radix_cache=True,
        skip_tokenizer_init=True,
        trust_remote_code=question["trust_remote_code"],
    )
    publish(arguments, role="scheduler", ranks=SpawnRanks(world_rank=0, gpu_id=0, dp_rank=None))
    get_context().override("dflash-lens", speculative_draft_model_path=str(folder / "drafter"))
    if not parallel_state.model_parallel_is_initialized():
        parallel_state.init_distributed_environment(1, 0, "unused://", 0, "fake")
        parallel_state.initialize_model_parallel()
    get_context().override("dflash-lens", device="meta")  # On a CPU some classes take a path of their own.
    return arguments


def _require_importable(architectures: list[str] | None) -> None:
    """Its registry drops, with a warning, any class whose module does not import on this machine."""
    from sglang.srt.models import registry

    name = next(iter(architectures or ()), None)
    if name and not registry.ModelRegistry.is_arch_supported(name):
        sources = Path(registry.__file__).parent.glob("*.py")
        if any(f"class {name}(" in source.read_text(encoding="utf-8") for source in sources):
            raise ImportError(f"Its class {name} does not import on this machine.")


def _taps(method: str, arguments: Any, target: Any, target_class: Any) -> list[int] | None:
    """None where the target's class keeps its taps in a way that a stand-in for it does not show."""
    from sglang.srt.model_executor.model_runner_components.spec_aux_hidden_state import (
        resolve_spec_aux_hidden_state_config,
    )
    from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

    algorithm = SpeculativeAlgorithm.from_string(method.upper())
    found = resolve_spec_aux_hidden_state_config(
        server_args=arguments, model_config=target, spec_algorithm=algorithm, is_draft_worker=False
    )
    hooks = [f"set_{name}_layers_to_capture" for name in {"dspark": ("dspark", "dflash")}.get(method, (method,))]
    hook = next((getattr(target_class, name) for name in hooks if hasattr(target_class, name)), None)
    if hook is None:
        raise ValueError(f"{target_class.__name__} does not implement {' or '.join(hooks)}.")
    if method != "eagle3":
        return list(found.dflash_target_layer_ids)
    stand_in = MagicMock(config=target.hf_text_config, model=MagicMock(), pp_group=SimpleNamespace(is_last_rank=True))
    hook(stand_in, found.eagle_aux_hidden_state_layer_ids)
    inputs = stand_in.model.layers_to_capture
    if isinstance(inputs, MagicMock) and (call := stand_in.model.set_eagle3_layers_to_capture.call_args):
        inputs = call.args[0]
    return [layer - 1 for layer in inputs] if isinstance(inputs, list) else None


def _mask(method: str, config: Any, target: Any) -> int | None:
    if method == "dspark":
        from sglang.srt.speculative.dspark_components.dspark_config import resolve_runtime_config

        found = resolve_runtime_config(
            draft_hf_config=config.hf_config, speculative_num_draft_tokens=2, target_vocab_size=target.vocab_size
        )
        return int(found.mask_token_id)
    from sglang.srt.speculative.dflash_utils import parse_dflash_draft_config

    return parse_dflash_draft_config(draft_hf_config=config.hf_config).mask_token_id if method == "dflash" else None


def _layer(attention: Any) -> dict[str, Any]:
    """Its window leaves out the token itself."""
    inner = getattr(attention, "attn", None) or attention.attn_mqa
    window = inner.sliding_window_size
    return {
        "window": window + 1 if window > 0 else None,
        "causal": inner.attn_type.name == "DECODER",
        **rope_of(attention),
    }


if __name__ == "__main__":
    answer_once(prepare)
