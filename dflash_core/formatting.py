"""Numbers as people read them."""

import json
from datetime import datetime
from typing import Any


def human_bytes(size_bytes: float) -> str:
    """Decimal units, as the Hub and disk makers use."""
    return _scaled(size_bytes, (" B", " kB", " MB", " GB", " TB"))


def human_count(count: float) -> str:
    return _scaled(count, ("", "K", "M", "B", "T"))


def _scaled(number: float, units: tuple[str, ...]) -> str:
    step = 0
    while number >= 999.5 and step < len(units) - 1:
        number, step = number / 1000, step + 1
    return f"{number:.3g}{units[step]}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_value(value: Any, limit: int = 200) -> str:
    """A value as JSON spells it, cut to a length that fits in a message."""
    text = json.dumps(value, ensure_ascii=False, default=str).encode(errors="backslashreplace").decode()
    return text if len(text) <= limit else text[: limit - 1] + "…"


def join_truncated(names: list[str], limit: int = 4) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def format_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).strftime("%Y-%m-%d %H:%M")
