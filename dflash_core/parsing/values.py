"""Config values as people type them, read into their proper types. Each reader raises ValueError(what it expects)."""

import math
import re
from collections.abc import Callable
from typing import Any

from dflash_core.errors import InputError
from dflash_core.formatting import format_value

Reader = Callable[[Any], Any]

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
LARGEST_WHOLE = 2**53


def number(raw: Any) -> float:
    """A whole result is an int, so that `1e7` and `10000000` give the same file."""
    if isinstance(raw, str) and _NUMBER.fullmatch(raw.strip()) and not _MAYBE_THOUSANDS.fullmatch(raw.strip()):
        raw = float(raw)
    if type(raw) not in (int, float) or not abs(raw) <= LARGEST_WHOLE or not math.isfinite(raw):
        raise ValueError("a number, in plain digits")
    return int(raw) if raw == int(raw) else float(raw)


def real(raw: Any) -> float:
    return float(number(raw))


def positive(raw: Any) -> float:
    if (value := number(raw)) <= 0:
        raise ValueError("a number above 0")
    return value


def whole(raw: Any) -> int:
    try:
        value = number(raw)
    except ValueError:
        value = math.nan
    if not isinstance(value, int):
        raise ValueError("a whole number, in plain digits")
    return value


def size(raw: Any) -> int:
    if (value := whole(raw)) < 1:
        raise ValueError("a whole number above 0")
    return value


def depth(raw: Any) -> int:
    if (value := size(raw)) > 10_000:
        raise ValueError("a layer count of at most 10,000")
    return value


def flag(raw: Any) -> bool:
    word = str(raw).strip().lower()
    if word not in ("true", "false", "1", "0"):
        raise ValueError("true or false")
    return word in ("true", "1")


def word(raw: Any) -> str:
    if not isinstance(raw, str) or not raw.strip() or not raw.strip().isprintable():
        raise ValueError("a name in quotes")
    return raw.strip()


def mapping(raw: Any) -> dict[str, Any]:
    if not isinstance(raw, dict):
        raise ValueError("an object, {...}")
    return raw


def one_of(*choices: str) -> Reader:
    def read(raw: Any) -> str:
        if not isinstance(raw, str) or raw.strip().lower() not in choices:
            raise ValueError(" or ".join(choices))
        return raw.strip().lower()

    return read


def list_of(item: Reader) -> Reader:
    def read(raw: Any) -> list[Any]:
        if not isinstance(raw, list | tuple) or not raw:
            raise ValueError("a list, [...], that is not empty")
        try:
            return [item(entry) for entry in raw]
        except ValueError as error:
            raise ValueError(f"a list in which each entry is {error}") from None

    return read


def whole_or_list(raw: Any) -> int | list[int]:
    return [whole(entry) for entry in raw] if isinstance(raw, list) else whole(raw)


def parse_whole_numbers(text: str, name: str) -> list[int]:
    """A typed list, such as `4, 8 16`."""
    parts = text.replace(",", " ").replace(";", " ").strip(" []").split()
    if not all(part.isdecimal() and len(part) < 16 for part in parts):
        raise InputError(f"{name} takes whole numbers, such as 4,8,16, but got {format_value(text)}.")
    return [int(part) for part in parts]


def is_mistyped(raw: Any, value: Any) -> bool:
    """Whether an engine that does not convert types would see something other than `value`."""
    if isinstance(value, list):
        return any(type(r) is not type(v) or r != v for r, v in zip(raw, value, strict=True))
    return raw != value or isinstance(raw, bool) != isinstance(value, bool)
