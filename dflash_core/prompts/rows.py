"""The rows of a text file of prompts: JSON Lines, JSON, a table with a header, or one prompt a line."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import ijson

from dflash_core.errors import InputError, LimitError
from dflash_core.formatting import format_value, plural
from dflash_core.parsing.jsonfile import MAX_DEPTH, TooManyValuesError, parse_json, too_deep
from dflash_core.prompts.bounds import MAX_CELLS_A_ROW, MAX_FILE_BYTES, MAX_VALUES_A_ROW, TAKE_FEWER, too_much
from dflash_core.prompts.conversations import CHOICE_KEYS, PROMPT_KEYS, fields_of

HEADER_SEARCH_LINES = 10
CHECKED_ROWS = 20
JSON_SUFFIXES, TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
_DELIMITERS = (",", ";", "\t", "|")
_LOOKS_LIKE_JSON = re.compile(r"""\s*(\{\s*["']|\[\s*[{"'])""")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_COLUMN_NAME = re.compile(r"[\w.:#/ -]{0,40}")
_CODE_FENCE = re.compile(r"\s*```\w*[ \t]*(\n.*\n)```\s*", re.DOTALL)

Rows = Iterator[tuple[str, Any]]
"""Each row with where it stands, such as `line 3`. A row that cannot be read is the InputError that says why."""


def text_rows(text: str, name: str, column: str | None, is_whole: bool, notes: list[str]) -> Rows:
    """Unless `is_whole`, the text is only the file's start. What the user should know is added to `notes`."""
    suffix, keys = Path(name).suffix.lower(), [column] if column else list(PROMPT_KEYS)
    if suffix in JSON_SUFFIXES + TABLE_SUFFIXES and (fenced := _CODE_FENCE.fullmatch(text)):  # Copied from a chat.
        text = fenced[1]
    if suffix in JSON_SUFFIXES or (_LOOKS_LIKE_JSON.match(text) and _starts_as_json(text)):
        return _json_rows(text, name, keys, is_whole)
    if suffix != ".txt" and (header := _header(text, name, keys)):
        if suffix not in TABLE_SUFFIXES and not column and not _is_plainly_a_table(text, header):
            raise InputError(
                f"{name} is ambiguous: its first line could be a prompt, or the header of a table. Rename it to end in "
                ".txt for one prompt a line, or in .csv for a table."
            )
        if header.above:
            left_out = f"{plural(len(header.above), 'line')} above it, from {format_value(header.above[0], 60)},"
            notes.append(f"In {name}, line {header.line} is the header, so {left_out} was left out.")
        return _table_body(text, header, name)
    if suffix in TABLE_SUFFIXES:
        first = format_value(text.strip().partition("\n")[0], 100)
        raise InputError(
            f"{name} has no header with a column named {' or '.join(keys)}. It starts {first}. Name the column.",
            "--column",
        )
    return ((f"line {number}", line) for number, line in _lines(text))


def _raw_lines(text: str) -> Iterator[str]:
    """One at a time: a list of short lines takes many times the size of its text."""
    return (match[0] for match in _LINE.finditer(text))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(map(str.strip, _raw_lines(text)), 1) if line)


def _starts_as_json(text: str) -> bool:
    """False for a prompt such as `["a", "b"] sorted is what?`."""
    first, _, rest = (part.strip() for part in text.strip().partition("\n"))
    return first.endswith(("[", "{", ",", "}")) or (first.endswith("]") and not rest) or first.startswith(("{", "[{"))


def _json_rows(text: str, name: str, keys: list[str], is_whole: bool) -> Rows:
    rest = ((number, line) for number, line in _lines(text) if not line.startswith(("#", "//")))
    lines = list(islice(rest, 2))
    if len(lines) > 1 and lines[0][1].startswith(("{", '"')) and lines[0][1].rstrip(",").endswith(("}", '"')):
        yield from _json_lines(chain(lines, rest), name)
    elif not is_whole:
        with suppress(ijson.JSONError):
            yield from _entries(_first_entries(text, name))
    elif lines:
        try:
            content = parse_json(text, name)[0]
        except TooManyValuesError as error:
            raise LimitError(f"{error} {TAKE_FEWER}", "--limit") from None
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


def _first_entries(text: str, name: str) -> Iterator[Any]:
    """The whole entries of a JSON array that is cut short. ijson's own `items` bounds neither depth nor size."""
    events = ijson.basic_parse(text.encode(errors="replace"), use_float=True)
    if next(events)[0] != "start_array":
        return
    entry, depth, values = ijson.ObjectBuilder(), 0, 0
    for event, value in events:
        depth += {"start": 1, "end": -1}.get(event.partition("_")[0], 0)
        if depth < 0:
            return
        if depth >= MAX_DEPTH:
            raise too_deep(name)
        if (values := values + 1) > 2 * MAX_VALUES_A_ROW:
            raise too_much(f"An entry of {name}", f"{MAX_VALUES_A_ROW:,} values", "No prompt has so many.")
        entry.event(event, value)
        if depth == 0:
            yield entry.value
            entry, values = ijson.ObjectBuilder(), 0


def _json_lines(lines: Iterator[tuple[int, str]], name: str) -> Rows:
    for (number, line), (_, following) in pairwise(chain(lines, [(0, "")])):
        try:
            row = parse_json(line.removesuffix(","), name, first_line=number)[0]
        except InputError as error:
            if not following:  # The file was cut short, and nobody knows how much is missing.
                raise
            row = error
        yield f"line {number}", row


class _Header(NamedTuple):
    line: int
    cells: list[str]
    delimiter: str
    above: list[str]
    """The title lines before it."""


def _header(text: str, name: str, keys: list[str]) -> _Header | None:
    """The first line with a prompt column. In a .csv or .tsv, title lines may stand above it."""
    is_table, above = name.lower().endswith(TABLE_SUFFIXES), list[str]()
    for number, line in enumerate(islice(_raw_lines(text), HEADER_SEARCH_LINES), 1):
        for delimiter in sorted(_DELIMITERS, key=lambda mark: -line.count(mark)):
            if line.count(delimiter) >= MAX_CELLS_A_ROW:
                if is_table:
                    raise _too_wide(name, number)
                continue
            cells = [cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)]
            if not set(cells).isdisjoint(keys) and (is_table or not above):
                return _Header(number, cells, delimiter, above)
        if line.strip(" ,;\t\n"):
            above.append(line.strip())
    return None


def _too_wide(name: str, line: int) -> LimitError:
    return too_much(f"{name}, line {line},", f"{MAX_CELLS_A_ROW:,} cells", "No table of prompts is so wide.")


def _is_plainly_a_table(text: str, header: _Header) -> bool:
    """For a file whose name does not say. "Question, answer, or both?" has a prompt column too."""
    with suppress(InputError):
        counts = {len(cells) for _, cells in islice(_records(text, header, ""), CHECKED_ROWS) if any(cells)}
        is_sentence = f"{header.delimiter} " in next(islice(_raw_lines(text), header.line - 1, None))
        return all(map(_COLUMN_NAME.fullmatch, header.cells)) and counts <= {len(header.cells)} and not is_sentence
    return False


def _records(text: str, header: _Header, name: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row below the header, with the line on which it starts."""
    csv.field_size_limit(MAX_FILE_BYTES)
    is_list = len(header.cells) == 1  # Then an unquoted delimiter is part of the prompt.
    line, delimiters = header.line + 1, 0

    def counted(lines: Iterator[str]) -> Iterator[str]:
        nonlocal delimiters
        for each in lines:
            if (delimiters := delimiters + each.count(header.delimiter)) >= MAX_CELLS_A_ROW:
                raise _too_wide(name, line)
            yield each

    lines = counted(islice(_raw_lines(text), header.line, None))
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=not is_list, strict=True)
    try:
        for read in reader:
            yield line, [cell.strip() for cell in ([header.delimiter.join(read)] if is_list else read)]
            line, delimiters = header.line + reader.line_num + 1, 0
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: not valid CSV ({error}). Check its quotes.") from None


def _table_body(text: str, header: _Header, name: str) -> Rows:
    names = header.cells
    for line, cells in _records(text, header, name):
        if any(cells[len(names) :]):
            advice = f"Put quotes around a prompt that has {format_value(header.delimiter)} in it."
            cause = f"{name}, line {line}: {len(cells)} cells under a header of {len(names)}. {advice}"
            yield f"line {line}", InputError(cause)
        elif any(cells) and [cell.lower() for cell in cells] != names:
            yield f"line {line}", {key: _cell(key, cell) for key, cell in zip(names, cells, strict=False)}


def _cell(key: str, cell: str) -> Any:
    """A cell may hold turns or choices as JSON."""
    may_hold_turns = key in ("messages", "conversations", "conversation", "turns") or cell.startswith(('[{"', "[{'"))
    with suppress(InputError):
        if (may_hold_turns and cell.startswith("[")) or (key in CHOICE_KEYS and cell.startswith(("[", "{"))):
            return parse_json(cell, key)[0]
    return cell
