"""From a target's files to a model and its tokenizer. No pickle is opened, and no checkpoint's code runs unasked."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from tokenizers.decoders import DecodeStream
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.utils import logging

from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.staging import stage
from dflash_core.decode.packed import pack_linears
from dflash_core.decode.target import TargetModel, check_rollback
from dflash_core.errors import InputError
from dflash_core.measure.prompts import Prompt
from dflash_core.settings import trusts_remote_code
from dflash_core.units import some


def choose_dtype(name: str) -> torch.dtype:
    if name == "auto":
        return torch.bfloat16 if torch.cuda.is_available() and torch.cuda.is_bf16_supported() else torch.float32
    return {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}[name]


class Chat:
    """A target's tokenizer and chat template."""

    def __init__(self, folder: Path, name: str) -> None:
        if not any(
            (folder / file).exists() for file in ("tokenizer.json", "tokenizer.model", "vocab.json", "tiktoken.model")
        ):
            raise InputError(f"{name} has no tokenizer files (tokenizer.json or the like) beside its weights.")
        self.tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=trusts_remote_code())

    def encode(self, prompt: Prompt, thinking: bool | None) -> list[int]:
        """A base model has no template, and gets the turns as plain text."""
        if not self.tokenizer.chat_template:
            return list(self.tokenizer.encode("\n\n".join(message["content"] for message in prompt.messages)))
        options = {} if thinking is None else {"enable_thinking": thinking}
        template = self.tokenizer.apply_chat_template
        return list(template(prompt.messages, add_generation_prompt=True, return_dict=False, **options))

    def encode_answer(self, answer: str) -> list[int]:
        return list(self.tokenizer.encode(answer, add_special_tokens=False))

    def spans(self, steps: list[list[int]]) -> list[tuple[str, bool]]:
        """The text in pieces, each marked if it is accepted drafts: all of a step's tokens but the last."""
        stream, spans = DecodeStream(skip_special_tokens=True), []
        for tokens in steps:
            texts = [stream.step(self.tokenizer.backend_tokenizer, token) or "" for token in tokens]
            spans += [("".join(texts[:-1]), True), (texts[-1], False)]
        return [span for span in spans if span[0]]


def load_target(
    checkpoint: Checkpoint, dtype: torch.dtype, progress: Progress, offload: Path | None = None, pack: bool = True
) -> tuple[TargetModel, Chat]:
    """With an `offload` folder the model may be larger than memory, and is only fit for single forward passes."""
    logging.disable_progress_bar()
    _check_known(checkpoint)
    with tempfile.TemporaryDirectory(prefix="dflash-lens-") as scratch:
        # Offloaded weights are read from these files on every pass.
        folder = stage(checkpoint, Path(offload or scratch, "target"), progress)
        progress(f"Loading {checkpoint.name}", None)
        chat = Chat(folder, checkpoint.name)
        config = AutoConfig.from_pretrained(folder, trust_remote_code=trusts_remote_code())
        only_multimodal = (
            config.model_type in CONFIG_MAPPING and config.model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        )
        loader: Any = AutoModelForImageTextToText if only_multimodal else AutoModelForCausalLM
        model, report = loader.from_pretrained(
            folder,
            dtype=dtype,
            device_map="auto" if torch.cuda.is_available() or offload else None,
            offload_folder=offload,
            use_safetensors=True,
            trust_remote_code=trusts_remote_code(),
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{checkpoint.name} lacks weights that its config calls for: {some(missing)}.")
    if offload is None and any(parameter.is_meta for parameter in model.parameters()):
        raise InputError(f"{checkpoint.name} does not fit in the free memory of the chosen GPUs. Choose more of them.")
    stops = model.generation_config.eos_token_id
    stop_tokens = {chat.tokenizer.eos_token_id, *(stops if isinstance(stops, list) else [stops])} - {None}
    target = TargetModel(model.requires_grad_(False), frozenset(stop_tokens))
    if pack and offload is None:
        pack_linears(model)
    return target, chat


def refuse_early(checkpoint: Checkpoint) -> None:
    """Refuse a target that cannot be rolled back before its weights are downloaded or loaded."""
    _check_known(checkpoint)
    content = checkpoint.config.content if checkpoint.config else {}
    if content.get("model_type") in CONFIG_MAPPING:
        check_rollback(CONFIG_MAPPING[content["model_type"]].from_dict(json.loads(json.dumps(content))))


def _check_known(checkpoint: Checkpoint) -> None:
    model_type = checkpoint.config.content.get("model_type") if checkpoint.config else None
    if checkpoint.config and model_type not in CONFIG_MAPPING and not trusts_remote_code():
        raise InputError(
            f"transformers does not know {model_type} models, and a checkpoint's own code runs only if DFlash Lens "
            "was started with --trust-remote-code."
        )
