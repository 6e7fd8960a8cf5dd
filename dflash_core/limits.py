"""The limits that every job shares, on every engine. docs/benchmarks.md states them."""

from dflash_core.errors import InputError

MOST_SEARCHED_PROMPTS = 64
"""A calibration takes so many, and a trace keeps every layer only for so many."""
SHORT_PROMPT_TOKENS = 256
"""Only prompts up to this length keep every layer's output, which at 27B costs 655 kB a token."""

MAX_DRAFTS = 255
MAX_BLOCK_SIZE = MAX_DRAFTS + 1
MAX_TREE_BUDGET = 4096
MAX_CONCURRENCY = 1024
MAX_NEW_TOKENS = 1_000_000
TRACE_BATCH_PROMPTS, TRACE_BATCH_TOKENS = 64, 16_384
"""The most that are answered together while a trace is recorded. The memory plan may allow fewer."""
PASS_TOKENS = 1024
"""While a trace is recorded or read, a long prompt is taken in pieces of so many tokens."""
UNROLLED_DRAFTS = 7
"""An EAGLE-3 drafter is trained on chains of so many drafts, as its authors train it."""


def anchors_for(answer_tokens: int) -> int:
    """How many places of one answer a training step drafts from."""
    return min(max(answer_tokens // 8, 16), 64)


def require_block_size(block_size: int) -> None:
    if block_size > MAX_BLOCK_SIZE:
        raise InputError(f"block_size is {block_size:,}, but the limit is {MAX_BLOCK_SIZE}.")


def require_context(index: int, prompt_tokens: int, new_tokens: int, positions: int | None) -> None:
    """Refuse a prompt that, with its answer, exceeds the target's `positions`. `index` counts prompts from 0."""
    if positions and prompt_tokens + new_tokens > positions:
        raise InputError(
            f"Prompt {index + 1} has {prompt_tokens:,} tokens; with {new_tokens:,} new ones that is beyond the "
            f"target's {positions:,} positions. Shorten it, or ask for fewer new tokens."
        )
