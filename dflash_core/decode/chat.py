"""A target's tokenizer and chat template."""

import copy
import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from tokenizers.decoders import DecodeStream
from transformers import AutoTokenizer

from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.model_folder import link_model_folder
from dflash_core.errors import InputError
from dflash_core.formatting import format_value
from dflash_core.prompts.prompt import Message, Prompt
from dflash_core.settings import current_settings


class Chat:
    def __init__(self, folder: Path, name: str, gguf_file: str | None = None) -> None:
        if not gguf_file and not any(
            (folder / file).exists() for file in ("tokenizer.json", "tokenizer.model", "vocab.json", "tiktoken.model")
        ):
            raise InputError(f"{name} has no tokenizer files (tokenizer.json or the like) beside its weights.")
        self.tokenizer: Any = AutoTokenizer.from_pretrained(
            folder, gguf_file=gguf_file, trust_remote_code=current_settings().trust_remote_code
        )

    def encode(self, prompt: Prompt, template_options: dict[str, Any]) -> list[int]:
        """A base model has no template, and gets the turns as plain text."""
        if not self.tokenizer.chat_template:
            return list(self.tokenizer.encode("\n\n".join(message["content"] for message in prompt.messages)))
        options = {"tools": prompt.tools} | template_options
        messages, template = list(map(_for_template, prompt.messages)), self.tokenizer.apply_chat_template
        try:
            return list(template(messages, add_generation_prompt=True, return_dict=False, **options))
        except (TemplateError, TypeError) as error:
            last = format_value(prompt.text, 60)
            raise InputError(f"The target's chat template refuses the prompt that ends in {last}: {error}") from None

    def decode(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def encode_answer(self, answer: str) -> list[int]:
        return list(self.tokenizer.encode(answer, add_special_tokens=False))

    def pieces(self, tokens: list[int]) -> list[str]:
        """The text that each token adds. A special token adds none, nor does the start of a split character."""
        stream = DecodeStream(skip_special_tokens=True)
        return [stream.step(self.tokenizer.backend_tokenizer, token) or "" for token in tokens]

    def token_text(self, token: int) -> str:
        """One token alone, special or not, with the space that it starts with."""
        name, text = self.tokenizer.convert_ids_to_tokens(token) or "", str(self.tokenizer.decode([token]))
        return (" " + text if name.startswith("\u2581") and not text.startswith(" ") else text) or f"<{token}>"


def _for_template(message: Message) -> Message:
    """The API has a call's arguments as JSON text, and chat templates as an object. Servers convert them too."""
    message = copy.deepcopy(message)
    for call in message.get("tool_calls", ()):
        with suppress(KeyError, TypeError, ValueError):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"] or "{}")
    return message


def load_chat(checkpoint: Checkpoint, progress: Progress) -> Chat:
    """Load the tokenizer and the chat template, but not the weights."""
    with tempfile.TemporaryDirectory(prefix="dflash-lens-") as scratch:
        folder = link_model_folder(checkpoint, Path(scratch, "target"), progress)
        return Chat(folder, checkpoint.name, checkpoint.weight_files[0] if checkpoint.is_gguf else None)
