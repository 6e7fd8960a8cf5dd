"""Results go to standard output, and everything else to standard error."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def _printable(text: str) -> str:
    """Escape control characters, so that text from a file cannot send commands to the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str) -> None:
    print(_printable(text), file=sys.stderr, flush=True)


def with_flag(message: str, flag: str | None) -> str:
    """The core's messages name no flags, because the pages show them too."""
    return f"{message.removesuffix('.')} ({flag})." if flag else message


def show(text: str) -> None:
    print(_printable(text))


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def table(rows: Sequence[Sequence[str]]) -> str:
    from tabulate import tabulate  # `config` prints no table.

    return str(tabulate(rows, tablefmt="plain", disable_numparse=True))


def dict_table(rows: Sequence[Mapping[str, str]]) -> str:
    """A table with the rows' keys as its header."""
    return table([list(rows[0]), *(list(row.values()) for row in rows)]) if rows else ""


class StagePrinter:
    """Prints each stage when it begins, and again after each tenth of its progress."""

    def __init__(self) -> None:
        self.last: tuple[str, int | None] | None = None

    def __call__(self, stage: str, fraction: float | None = None) -> None:
        current = (stage, None if fraction is None else int(fraction * 10))
        if current != self.last:
            say(stage if fraction is None else f"{stage} ({fraction:.0%})")
        self.last = current
