"""How many tokens a job's prompts have, without loading the target or its chat template."""

from contextlib import suppress
from functools import lru_cache

from tokenizers import Tokenizer

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.parsing.jsonfile import MAX_JSON_BYTES
from dflash_core.workload.prompts import Prompt

TOKENS_AROUND_A_TURN = 16


def prompt_lengths(target: Checkpoint, prompts: list[Prompt]) -> tuple[int, ...]:
    return _lengths(target, tuple(tuple(message["content"] for message in prompt.messages) for prompt in prompts))


def least_lengths(target: Checkpoint, prompts: list[Prompt]) -> list[int]:
    """The tokens of the turns alone, to which a chat template only adds. Zeros without a tokenizer.json."""
    if _tokenizer(target) is None:
        return [0] * len(prompts)
    lengths = zip(prompt_lengths(target, prompts), prompts, strict=True)
    return [length - TOKENS_AROUND_A_TURN * len(prompt.messages) for length, prompt in lengths]


@lru_cache(4)
def _lengths(target: Checkpoint, conversations: tuple[tuple[str, ...], ...]) -> tuple[int, ...]:
    """Without a tokenizer.json, each byte counts as a token, which is the most that there can be."""
    tokenizer = _tokenizer(target)

    def tokens(text: str) -> int:
        data = text.encode(errors="replace")
        return len(tokenizer.encode(data.decode(), add_special_tokens=False) if tokenizer else data)

    return tuple(sum(tokens(turn) + TOKENS_AROUND_A_TURN for turn in turns) for turns in conversations)


@lru_cache(1)
def _tokenizer(target: Checkpoint) -> Tokenizer | None:
    size = target.files.sizes.get("tokenizer.json", 0)
    if 0 < size <= MAX_JSON_BYTES:
        data = target.files.read("tokenizer.json", 0, size)
        with suppress(ValueError):  # A file that is faulty is reported by the engine that loads it.
            tokenizer = Tokenizer.from_buffer(data)
            tokenizer.no_truncation()
            tokenizer.no_padding()
            return tokenizer
    return None
