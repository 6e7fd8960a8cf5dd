"""JSON files. Engines parse only standard JSON in UTF-8; anything else that is clear is read too, and reported."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from dflash_core.errors import InputError, LimitError
from dflash_core.formatting import format_value, human_bytes
from dflash_core.parsing.foreign import refuse_wrong_file

MAX_JSON_BYTES = 100_000_000  # The index of a 200,000-tensor model is about 25 MB.
MAX_DEPTH = 64
MAX_JSON_VALUES = 4_000_000  # Parsed, a value of three bytes takes up to a hundred.
MAX_LENIENT_VALUES = 1_000_000  # The lenient reader builds everything twice.
ENCODING_QUIRKS = {"utf-8-sig": "a byte-order mark"}


class TooManyValuesError(LimitError):
    """The JSON text would be too large once it is parsed."""


@dataclass(frozen=True)
class JsonFile:
    name: str
    content: dict[str, Any]
    quirks: tuple[str, ...] = ()
    """What DFlash Lens can read but engines cannot, such as comments."""


def read_json(data: bytes | str, name: str) -> JsonFile:
    """Read a file or a pasted text that holds one JSON object."""
    content, quirks = read_json_value(data.encode(errors="replace") if isinstance(data, str) else data, name)
    if not isinstance(content, dict):
        raise InputError(f"{name} holds {format_value(content, 40)}, but a JSON object, {{...}}, was expected.")
    return JsonFile(name, content, quirks)


def read_json_value(data: bytes, name: str) -> tuple[Any, tuple[str, ...]]:
    """Any JSON value, and its quirks."""
    if len(data) > MAX_JSON_BYTES:
        raise InputError(f"{name} is {human_bytes(len(data))}; JSON files may have {human_bytes(MAX_JSON_BYTES)}.")
    refuse_wrong_file(data[:512], name)
    with suppress(UnicodeDecodeError, json.JSONDecodeError):
        return _parse_as_engines_do(data.decode(), name), ()

    from dflash_core.parsing.text import decode_text  # Its tables take 32 MB, which a clean file does not need.

    text = decode_text(data, name)
    if not text.content.strip():
        raise InputError(f"{name} is empty; a JSON object was expected.")
    content, quirks = parse_json(text.content, name)
    if text.encoding != "utf-8":
        quirks = (ENCODING_QUIRKS.get(text.encoding, f"the encoding {text.encoding.upper()}"), *quirks)
    return content, quirks


def parse_json(text: str, name: str, first_line: int = 1) -> tuple[Any, tuple[str, ...]]:
    """Any JSON value, and its quirks. `first_line` is the line of the file on which `text` starts."""
    try:
        return _parse_as_engines_do(text, name), ()
    except json.JSONDecodeError as error:
        quirk = f"non-standard syntax, such as comments or a trailing comma (from line {error.lineno + first_line - 1})"

    from dflash_core.parsing.lenient_json import parse_lenient

    _require_few_values(text, f"{name}, which is not standard JSON,", MAX_LENIENT_VALUES)
    try:
        return parse_lenient(text, name, first_line, MAX_DEPTH, partial(_unique_keys, name)), (quirk,)
    except RecursionError:
        raise too_deep(name) from None


def to_text(content: dict[str, Any]) -> str:
    """Standard JSON, as it is written to a file."""
    return json.dumps(content, indent=2) + "\n"


def _require_few_values(text: str, name: str, most: int) -> None:
    """Counted before anything is built, by the marks that open and separate values, also where they are in a string."""
    if len(text) > most and sum(map(text.count, "{[,")) > most:
        raise TooManyValuesError(
            f"{name} has over {most:,} brackets and commas, which is more than is read in one piece."
        )


def _parse_as_engines_do(text: str, name: str) -> Any:
    _require_few_values(text, name, MAX_JSON_VALUES)
    try:
        content = json.loads(text, object_pairs_hook=partial(_unique_keys, name))
    except RecursionError:
        raise too_deep(name) from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise InputError(f"{name} holds a number with thousands of digits.") from None
    if _depth(content) > MAX_DEPTH:
        raise too_deep(name)
    return content


def _unique_keys(name: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            first, second = format_value(found[key], 60), format_value(value, 60)
            raise InputError(f"{name} gives {format_value(key)} twice, as {first} and as {second}. Keep one.")
    return found


def too_deep(name: str) -> LimitError:
    return LimitError(f"{name} is nested more than {MAX_DEPTH} levels deep, which no real file is.")


def _depth(content: Any) -> int:
    depth, level = 0, [content]
    while level := [node for node in level if isinstance(node, dict | list)]:
        depth += 1
        level = [child for node in level for child in (node.values() if isinstance(node, dict) else node)]
    return depth
