"""The rows of a text file of prompts: JSON Lines, JSON, a table with a header, or one prompt a line."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import ijson

from dflash_core.errors import InputError
from dflash_core.formatting import format_value, human_bytes, plural
from dflash_core.parsing.jsonfile import parse_json
from dflash_core.workload.prompt_files.conversations import PROMPT_KEYS, fields_of

MAX_FILE_BYTES = 100_000_000
HEADER_SEARCH_LINES = 10
JSON_SUFFIXES, TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
_DELIMITERS = (",", ";", "\t", "|")
_LOOKS_LIKE_JSON = re.compile(r"""\s*(\{\s*["']|\[\s*[{"'])""")
_CODE_FENCE = re.compile(r"\s*```\w*[ \t]*(\n.*\n)```\s*", re.DOTALL)

Rows = Iterator[tuple[str, Any]]
"""Each row with where it stands, such as `line 3`. A row that cannot be read is the InputError that says why."""


def too_large(name: str) -> InputError:
    return InputError(f"{name} holds more than {human_bytes(MAX_FILE_BYTES)}. Take only its first prompts.")


def text_rows(text: str, name: str, column: str | None, is_whole: bool, notes: list[str]) -> Rows:
    """Unless `is_whole`, the text is only the file's start. What the user should know is added to `notes`."""
    suffix, keys = Path(name).suffix.lower(), [column] if column else list(PROMPT_KEYS)
    if suffix in JSON_SUFFIXES + TABLE_SUFFIXES and (fenced := _CODE_FENCE.fullmatch(text)):  # Copied from a chat.
        text = fenced[1]
    if suffix in JSON_SUFFIXES or (_LOOKS_LIKE_JSON.match(text) and _starts_as_json(text)):
        return _json_rows(text, name, keys, is_whole)
    if suffix != ".txt" and (table := _table_rows(text, name, keys, notes)) is not None:
        return table
    if suffix in TABLE_SUFFIXES:
        first = format_value(text.strip().partition("\n")[0], 100)
        raise InputError(
            f"{name} has no header with a column named {' or '.join(keys)}. Name the column: it starts {first}."
        )
    return ((f"line {number}", line) for number, line in _lines(text))


def _lines(text: str) -> list[tuple[int, str]]:
    return [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def _starts_as_json(text: str) -> bool:
    """False for a prompt such as `["a", "b"] sorted is what?`."""
    first, _, rest = (part.strip() for part in text.strip().partition("\n"))
    return first.endswith(("[", "{", ",", "}")) or (first.endswith("]") and not rest) or first.startswith(("{", "[{"))


def _json_rows(text: str, name: str, keys: list[str], is_whole: bool) -> Rows:
    lines = [(number, line) for number, line in _lines(text) if not line.startswith(("#", "//"))]
    if len(lines) > 1 and lines[0][1].startswith(("{", '"')) and lines[0][1].rstrip(",").endswith(("}", '"')):
        yield from _json_lines(lines, name)
    elif not is_whole:
        with suppress(ijson.JSONError):
            yield from _entries(ijson.items(text.encode(errors="replace"), "item", use_float=True))
    elif lines:
        content = parse_json(text, name)[0]
        if isinstance(content, dict) and fields_of(content).keys().isdisjoint(keys):
            lists = [value for value in content.values() if isinstance(value, list)]
            content = lists[0] if len(lists) == 1 else content
        if not isinstance(content, list):
            yield f"line {lines[0][0]}", content
        elif content and all(isinstance(row, dict) and "role" in row for row in content):
            yield f"line {lines[0][0]}", {"messages": content}
        else:
            yield from _entries(content)


def _entries(rows: Iterable[Any]) -> Rows:
    return ((f"entry {number}", row) for number, row in enumerate(rows, 1))


def _json_lines(lines: list[tuple[int, str]], name: str) -> Rows:
    for number, line in lines:
        try:
            row = parse_json(line.removesuffix(","), name, first_line=number)[0]
        except InputError as error:
            if number == lines[-1][0]:  # The file was cut short, and nobody knows how much is missing.
                raise
            row = error
        yield f"line {number}", row


def _table_rows(text: str, name: str, keys: list[str], notes: list[str]) -> Rows | None:
    """The header is the first line with a prompt column. In a .csv or .tsv, title lines may stand above it."""
    *top, _ = (text + "\n").split("\n", HEADER_SEARCH_LINES)
    for start, line in enumerate(top):
        above = [each.strip() for each in top[:start] if each.strip(" ,;\t")]
        for delimiter in sorted(_DELIMITERS, key=lambda mark: -line.count(mark)):
            header = [cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)]
            if set(header).isdisjoint(keys) or (above and not name.lower().endswith(TABLE_SUFFIXES)):
                continue
            if above:
                left_out = f"{plural(len(above), 'line')} above it, from {format_value(above[0], 60)},"
                notes.append(f"In {name}, line {start + 1} is the header, so {left_out} was left out.")
            return _table_body("".join(text.split("\n", start + 1)[start + 1 :]), start + 1, header, delimiter, name)
    return None


def _table_body(body: str, offset: int, header: list[str], delimiter: str, name: str) -> Rows:
    csv.field_size_limit(MAX_FILE_BYTES)
    is_list = len(header) == 1  # Then an unquoted delimiter is part of the prompt.
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=not is_list, strict=True)
    line = offset + 1
    try:
        for read in reader:
            cells = [cell.strip() for cell in ([delimiter.join(read)] if is_list else read)]
            if any(cells[len(header) :]):
                advice = f"Put quotes around a prompt that has {format_value(delimiter)} in it."
                cause = f"{name}, line {line}: {len(cells)} cells under a header of {len(header)}. {advice}"
                yield f"line {line}", InputError(cause)
            elif any(cells) and [cell.lower() for cell in cells] != header:
                yield f"line {line}", {key: _cell(key, cell) for key, cell in zip(header, cells, strict=False)}
            line = offset + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: not valid CSV ({error}). Check its quotes.") from None


def _cell(key: str, cell: str) -> Any:
    """A cell may hold turns as JSON."""
    may_hold_turns = key in ("messages", "conversations", "conversation", "turns") or cell.startswith(('[{"', "[{'"))
    with suppress(InputError):
        if may_hold_turns and cell.startswith("["):
            return parse_json(cell, key)[0]
    return cell
