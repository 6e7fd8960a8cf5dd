"""The limits that every job shares, on every engine. docs/benchmarks.md states them."""

from dflash_core.errors import InputError

MAX_DRAFTS = 255
MAX_BLOCK_SIZE = MAX_DRAFTS + 1
MAX_TREE_BUDGET = 4096
MAX_CONCURRENCY = 1024
MAX_NEW_TOKENS = 1_000_000
TRACE_BATCH_TOKENS = 4096
"""The most tokens that the target processes together while a trace is recorded."""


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
