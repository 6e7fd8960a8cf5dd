"""Results go to standard output, and everything else to standard error."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
SECOND_TABLE = ("First token, ms p50 / p95", "Per token, ms p50 / p95", "Same output")
_FLAGS = {
    "watch the folder": "--watch",
    "Give their config": "--config",
    "ask for all turns": "--all-turns",
    "Name the column": "--column",
    "Take only its first prompts": "--limit",
    "ask to overwrite": "--force",
    "skip the memory check": "--skip-memory-check",
    "takes the answers from the prompts file": "--answers-from-file",
}


def _printable(text: str) -> str:
    """Escape control characters, so that text from a file cannot send commands to the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str) -> None:
    print(_printable(text), file=sys.stderr, flush=True)


def with_flags(message: str) -> str:
    """Add the flag to a piece of advice. The core's messages name no flags, because the pages show them too."""
    for advice, flag in _FLAGS.items():
        message = message.replace(advice, f"{advice} ({flag})")
    return message


def show(text: str) -> None:
    print(_printable(text))


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def dict_table(rows: Sequence[Mapping[str, str]]) -> str:
    """A table with the rows' keys as its header."""
    return table([list(rows[0]), *(list(row.values()) for row in rows)]) if rows else ""


def show_summaries(rows: Sequence[Mapping[str, str]]) -> None:
    """A benchmark's rows, as two tables that each fit a terminal."""
    for is_second in (False, True) if rows else ():
        if names := [name for name in list(rows[0])[1:] if (name in SECOND_TABLE) == is_second]:
            show(dict_table([{name: row[name] for name in ("Decoding", *names)} for row in rows]) + "\n")


class StagePrinter:
    """Prints each stage when it begins, and again after each tenth of its progress."""

    def __init__(self) -> None:
        self.last: tuple[str, int | None] | None = None

    def __call__(self, stage: str, fraction: float | None = None) -> None:
        current = (stage, None if fraction is None else int(fraction * 10))
        if current != self.last:
            say(stage if fraction is None else f"{stage} ({fraction:.0%})")
        self.last = current
