"""How many tokens a job's prompts have, without loading the target or its chat template."""

import json
import math
from contextlib import suppress
from functools import lru_cache

from tokenizers import Tokenizer, models, pre_tokenizers

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.parsing.jsonfile import MAX_JSON_BYTES
from dflash_core.prompts.prompt import Prompt
from dflash_core.target.gguf_tokenizer import MERGES, TOKENIZER_MODEL, token_texts

TOKENS_AROUND_A_TURN = 16
GGUF_MARGIN = 1.25
"""A GGUF only names its rule for splitting text into words. GPT-2's stands in for it, so the count is approximate."""


def prompt_lengths(target: Checkpoint, prompts: list[Prompt]) -> tuple[int, ...]:
    """Without the answers that the target is still to give to earlier turns."""
    return _lengths(target, tuple(map(_texts, prompts)))


def _texts(prompt: Prompt) -> tuple[str, ...]:
    calls = [message["tool_calls"] for message in prompt.messages if "tool_calls" in message]
    turns = (message["content"] or "" for message in prompt.messages)
    return *turns, *map(json.dumps, [*calls, *(prompt.tools or ())])


def least_lengths(target: Checkpoint, prompts: list[Prompt]) -> list[int]:
    """The tokens of the turns alone, to which a chat template only adds. Zeros without a tokenizer.json."""
    if target.is_gguf or plain_tokenizer(target) is None:
        return [0] * len(prompts)
    turns = tuple(tuple(message["content"] or "" for message in prompt.messages) for prompt in prompts)
    return [
        length - TOKENS_AROUND_A_TURN * len(own) for length, own in zip(_lengths(target, turns), turns, strict=True)
    ]


@lru_cache(4)
def _lengths(target: Checkpoint, conversations: tuple[tuple[str, ...], ...]) -> tuple[int, ...]:
    """Without a tokenizer, each byte counts as a token, which is the most that there can be."""
    tokenizer, margin = plain_tokenizer(target), GGUF_MARGIN if target.is_gguf else 1

    def tokens(text: str) -> int:
        data = text.encode(errors="replace")
        return (
            math.ceil(margin * len(tokenizer.encode(data.decode(), add_special_tokens=False)))
            if tokenizer
            else len(data)
        )

    return tuple(sum(tokens(turn) + TOKENS_AROUND_A_TURN for turn in turns) for turns in conversations)


@lru_cache(1)
def plain_tokenizer(target: Checkpoint) -> Tokenizer | None:
    """Without the chat template. None if the target's files do not give one."""
    if target.is_gguf:
        return _gguf_tokenizer(target)
    size = target.files.sizes.get("tokenizer.json", 0)
    if 0 < size <= MAX_JSON_BYTES:
        data = target.files.read("tokenizer.json", 0, size)
        with suppress(ValueError):  # A file that is faulty is reported by the engine that loads it.
            tokenizer = Tokenizer.from_buffer(data)
            tokenizer.no_truncation()
            tokenizer.no_padding()
            return tokenizer
    return None


def _gguf_tokenizer(target: Checkpoint) -> Tokenizer | None:
    """None unless it is a byte-level BPE whose merges fit its tokens."""
    vocabulary, merges = {text: i for i, text in token_texts(target).items()}, target.gguf_value(MERGES)
    if target.gguf_value(TOKENIZER_MODEL) != "gpt2" or not isinstance(merges, list):
        return None
    pairs = [str(merge).partition(" ")[::2] for merge in merges]
    if not all(
        first in vocabulary and second in vocabulary and first + second in vocabulary for first, second in pairs
    ):
        return None
    with suppress(TypeError, ValueError):  # A token that is not UTF-8.
        tokenizer = Tokenizer(models.BPE(vocabulary, pairs))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        return tokenizer
    return None
