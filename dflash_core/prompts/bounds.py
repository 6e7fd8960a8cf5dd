"""The limits of a prompts file. A few kilobytes can unpack to gigabytes, so what is built is bounded too."""

from typing import Any

from dflash_core.errors import LimitError
from dflash_core.formatting import human_bytes

MAX_FILE_BYTES = 100_000_000
MAX_LINES = 5_000_000
MAX_ROWS = 250_000
MAX_CELLS_A_ROW = 100_000
MAX_VALUES = 2_000_000
"""Of all prompts together: their turns, the fields of those, and the parts of their tools."""
MAX_VALUES_A_ROW = 500_000
TAKE_FEWER = "Take only its first prompts."


def too_much(name: str, amount: str, other_advice: str | None = None) -> LimitError:
    if other_advice is None:
        return LimitError(f"{name} holds more than {amount}. {TAKE_FEWER}", "--limit")
    return LimitError(f"{name} holds more than {amount}. {other_advice}".strip())


def too_large(name: str) -> LimitError:
    return too_much(name, human_bytes(MAX_FILE_BYTES))


def size_of(value: Any) -> tuple[int, int]:
    """How many values it is made of, and the characters of those that are text."""
    values, characters, waiting = 0, 0, [value]
    while waiting:
        values, each = values + 1, waiting.pop()
        if isinstance(each, dict | list):
            waiting += each.values() if isinstance(each, dict) else each
        elif isinstance(each, str):
            characters += len(each)
    return values, characters
