"""From a target's files to a model and its tokenizer. No pickle is opened, and no checkpoint's code runs unasked."""

import copy
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.quantizers.auto import AutoHfQuantizer
from transformers.utils import logging
from transformers.utils.quantization_config import GgufConfig

from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.locate import open_checkpoint
from dflash_core.checkpoint.model_folder import link_model_folder
from dflash_core.checkpoint.quantised import is_companion
from dflash_core.checkpoint.table import part_of
from dflash_core.decode.chat import Chat
from dflash_core.decode.machine import compute_device
from dflash_core.decode.packed import join_linears, pack_linears
from dflash_core.decode.placement import device_map, memory_limits
from dflash_core.decode.target import HYBRIDS, TargetModel, check_rollback
from dflash_core.errors import InputError
from dflash_core.formatting import join_truncated
from dflash_core.hub_kernels import ADVICE, are_hub_kernels_allowed
from dflash_core.settings import current_settings
from dflash_core.target.quantisation import (
    QuantisationError,
    quantisation_of,
    require_known_quantisation,
    require_loadable_gguf,
)
from dflash_core.target.target import read_target


def choose_dtype(name: str) -> torch.dtype:
    if name == "auto":
        return torch.bfloat16 if compute_device().type == "cuda" and torch.cuda.is_bf16_supported() else torch.float32
    return {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}[name]


def load_target(
    checkpoint: Checkpoint,
    dtype: torch.dtype,
    progress: Progress,
    offload: Path | None = None,
    layers_per_gpu: Sequence[int] = (),
    pack: bool = True,
) -> tuple[TargetModel, Chat]:
    """With an `offload` folder the model may be larger than memory, and is only fit for single forward passes.

    `layers_per_gpu` is the memory plan's. Without one, accelerate spreads the model over the visible GPUs.
    """
    logging.disable_progress_bar()
    require_loadable_target(checkpoint, rolls_back=False)
    with tempfile.TemporaryDirectory(prefix="dflash-lens-") as scratch:
        # Offloaded weights are read from these files on every pass.
        folder = link_model_folder(checkpoint, Path(offload or scratch, "target"), progress)
        progress(f"Loading {checkpoint.name}", None)
        gguf_file = checkpoint.weight_files[0] if checkpoint.is_gguf else None
        chat = Chat(folder, checkpoint.name, gguf_file)
        trusts = current_settings().trust_remote_code
        config = AutoConfig.from_pretrained(folder, gguf_file=gguf_file, trust_remote_code=trusts)
        if gguf_file:  # For some architectures transformers does not read these, and takes its defaults.
            stated = read_target(checkpoint).text_config
            config.update({name: stated[name] for name in ("head_dim", "moe_intermediate_size") if name in stated})
        # Unless it is told to unpack a GGUF, transformers fetches kernels for its blocks from the Hub.
        unpacked = {"config": config, "gguf_file": gguf_file, "quantization_config": GgufConfig(dequantize=True)}
        only_multimodal = (
            config.model_type in CONFIG_MAPPING and config.model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        )
        loader: Any = AutoModelForImageTextToText if only_multimodal else AutoModelForCausalLM
        # For a hybrid, transformers would fetch kernels from the Hub, on some cards a third party's whole layer. Its
        # prefill must leave the states that our own layer goes on from, so it gets only those that are installed.
        is_hybrid = config.get_text_config(decoder=True).model_type in HYBRIDS
        hub_kernels = {} if are_hub_kernels_allowed() and not is_hybrid else {"use_kernels": False}
        model, report = loader.from_pretrained(
            folder,
            dtype=dtype,
            **_placement(loader, config, layers_per_gpu, offload),
            **hub_kernels,
            **(unpacked if gguf_file else {"use_safetensors": True}),
            trust_remote_code=trusts,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{checkpoint.name} lacks weights that its config calls for: {join_truncated(missing)}.")
    if dropped := sorted(name for name in report["unexpected_keys"] if is_companion(name) and _is_used(name)):
        raise QuantisationError(
            f"transformers loaded {checkpoint.name} without the scales of its quantised weights "
            f"({join_truncated(dropped, 2)}), "
            f"so its answers would be wrong.",
            quantisation_of(read_target(checkpoint)),
        )
    if offload is None and {parameter.device.type for parameter in model.parameters()} != {compute_device().type}:
        raise InputError(f"{checkpoint.name} does not fit in the free memory of the chosen GPUs. Choose more of them.")
    stops = model.generation_config.eos_token_id
    stop_tokens = {chat.tokenizer.eos_token_id, *(stops if isinstance(stops, list) else [stops])} - {None}
    if checkpoint.is_gguf:
        stop_tokens |= {token for token, role in read_target(checkpoint).tokens.roles.items() if role == "EOS"}
    target = TargetModel(model.requires_grad_(False), frozenset(stop_tokens))
    if pack and offload is None:
        join_linears(model)
        pack_linears(model)
    return target, chat


def _placement(loader: Any, config: Any, layers_per_gpu: Sequence[int], offload: Path | None) -> dict[str, Any]:
    device = compute_device()
    gpus = [f"{device.type}:{index}" for index in range(len(layers_per_gpu))]
    if len(gpus) == 1:
        return {"device_map": {"": gpus[0]}}
    if gpus:
        with torch.device("meta"):
            skeleton = loader.from_config(copy.deepcopy(config), trust_remote_code=current_settings().trust_remote_code)
        return {"device_map": device_map(skeleton, layers_per_gpu, gpus)}
    if offload or device.type == "cuda":
        return {"device_map": "auto", "offload_folder": offload, "max_memory": memory_limits(device)}
    return {}


def _is_used(name: str) -> bool:
    """A text model leaves out a vision tower and an MTP head, and only servers quantise the cache."""
    return part_of(name) not in ("vision", "audio", "MTP") and not name.endswith((".k_scale", ".v_scale"))


def require_loadable_target(checkpoint: Checkpoint, rolls_back: bool = True) -> None:
    """Refuse a target that transformers would not run rightly, before its weights are downloaded or loaded."""
    if checkpoint.is_gguf:
        require_loadable_gguf(read_target(checkpoint))
    if checkpoint.config is None:
        return
    content, target = checkpoint.config.content, read_target(checkpoint)
    model_type = content.get("model_type")
    if model_type not in CONFIG_MAPPING and not current_settings().trust_remote_code:
        raise InputError(
            f"transformers does not know {model_type} models, and a checkpoint's own code runs only if DFlash Lens "
            "was started with --trust-remote-code."
        )
    require_known_quantisation(target)
    if method := quantisation_of(target):
        try:
            quantiser = AutoHfQuantizer.from_config(copy.deepcopy(target.quantization), pre_quantized=True)
            quantiser.validate_environment(device_map={"": str(compute_device())}, weights_only=True)
        except (ImportError, RuntimeError, ValueError, TypeError) as error:
            advice = f" {ADVICE}" if "kernels" in str(error) and not are_hub_kernels_allowed() else ""
            raise QuantisationError(
                f"{checkpoint.name} is quantised with {method}, which transformers cannot load here: "
                f"{str(error).strip().rstrip('.')[:300]}.{advice}",
                method,
            ) from None
    if rolls_back and model_type in CONFIG_MAPPING:
        check_rollback(CONFIG_MAPPING[str(model_type)].from_dict(copy.deepcopy(content)))


if __name__ == "__main__":  # Prints why transformers would not run the target at that location, or nothing.
    try:
        require_loadable_target(open_checkpoint(sys.argv[1]), rolls_back=False)
    except InputError as refusal:
        print(refusal)
