"""Prompts, from a user's file or from the set that ships with the product."""

import csv
import io
import json
import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dflash_core.checkpoint.files import reading
from dflash_core.errors import InputError
from dflash_core.formatting import format_value, human_bytes, join_truncated
from dflash_core.parsing.foreign import wrong_file_cause
from dflash_core.parsing.jsonfile import parse_json

SHIPPED_PROMPTS = Path(__file__).with_name("prompts.jsonl")
MAX_FILE_BYTES = 100_000_000
NO_CATEGORY = "all"
_KEYS = ("messages", "conversations", "prompt", "turns", "question", "instruction", "text")
_ROLES = {"human": "user", "gpt": "assistant", "user": "user", "assistant": "assistant", "system": "system"}
_DELIMITERS = (",", ";", "\t", "|")
HEADER_SEARCH_LINES = 10
_log = logging.getLogger(__name__)

Rows = Iterator[tuple[str, Any]]
"""Each row with where it stands, such as `line 3`."""


class Prompt(BaseModel, frozen=True, defer_build=True):
    messages: list[dict[str, str]]
    category: str = NO_CATEGORY
    answer: str | None = None
    """The assistant's turn that closed a conversation, if one did."""

    @property
    def text(self) -> str:
        return self.messages[-1]["content"]

    @property
    def conversation(self) -> list[dict[str, str]]:
        return self.messages + ([] if self.answer is None else [{"role": "assistant", "content": self.answer}])


@dataclass(frozen=True)
class PromptsFile:
    prompts: list[Prompt]
    warning: str | None
    """Set where the encoding had to be guessed."""


def user_prompt(text: str) -> Prompt:
    return Prompt(messages=[{"role": "user", "content": text}])


def load_prompts(path: Path, warn: Callable[[str], None] = _log.warning) -> list[Prompt]:
    with reading(path), path.open("rb") as file:
        found = read_prompts(file.read(MAX_FILE_BYTES + 1), path.name)
    if found.warning:
        warn(found.warning)
    return found.prompts


def read_prompts(data: bytes, name: str) -> PromptsFile:
    """JSON Lines, JSON, CSV with a header, or text with one prompt a line."""
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{name} is larger than {human_bytes(MAX_FILE_BYTES)}. Take a sample of it.")
    if data.startswith((b"PK\x03\x04", b"PAR1")):
        raise InputError(f"{name} is a spreadsheet, archive or Parquet file. Save it as CSV or JSON Lines.")
    if cause := wrong_file_cause(data[:512]):
        raise InputError(f"{name} {cause}")

    from dflash_core.parsing.text import decode_text  # Its tables take 32 MB, which the light commands do not need.

    text = decode_text(data, name)
    if "\0" in text.content:
        raise InputError(f"{name} is not a text file. Give JSON Lines, JSON, CSV or plain text.")
    prompts = [as_prompt(row, f"{name}, {where}") for where, row in _rows(text.content, name)]
    if not prompts:
        raise InputError(f"{name} holds no prompts.")
    sample = next((prompt.text for prompt in prompts if not prompt.text.isascii()), prompts[0].text)
    guess = (
        f"{name} is not UTF-8, and was read as {text.encoding.upper()}, which is a guess. If this looks wrong, save "
        f"the file as UTF-8: {format_value(sample, 80)}"
    )
    return PromptsFile(prompts, None if text.encoding.startswith("utf") else guess)


def _rows(text: str, name: str) -> Rows:
    suffix = Path(name).suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r"""\s*(\{\s*["']|\[\s*[{"'])""", text):
        return _json_rows(text, name)
    if suffix != ".txt" and (table := _table_rows(text, name)) is not None:
        return table
    if suffix in (".csv", ".tsv"):
        raise InputError(f"{name} has no header with a column named one of {', '.join(_KEYS)}.")
    return ((f"line {n}", line.strip()) for n, line in enumerate(text.split("\n"), 1) if line.strip())


def _json_rows(text: str, name: str) -> Rows:
    lines = [(n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    lines = [(n, line) for n, line in lines if not line.startswith(("#", "//"))]
    if len(lines) > 1 and lines[0][1].startswith(("{", '"')) and lines[0][1].rstrip(",").endswith(("}", '"')):
        for n, line in lines:
            yield f"line {n}", parse_json(line.removesuffix(","), name, first_line=n)[0]
        return
    if not lines:
        return
    content = parse_json(text, name)[0]
    if isinstance(content, dict) and not any(key in _lowered(content) for key in _KEYS):
        lists = [value for value in content.values() if isinstance(value, list)]
        content = lists[0] if len(lists) == 1 else content
    if not isinstance(content, list):
        yield f"line {lines[0][0]}", content
    elif content and all(isinstance(row, dict) and "role" in row for row in content):
        yield f"line {lines[0][0]}", {"messages": content}
    else:
        yield from ((f"entry {n}", row) for n, row in enumerate(content, 1))


def _table_rows(text: str, name: str) -> Rows | None:
    """Title lines may stand above the header, which is the first line with a prompt column."""
    for start, line in enumerate(text.split("\n")[:HEADER_SEARCH_LINES]):
        for delimiter in sorted(_DELIMITERS, key=lambda mark: -line.count(mark)):
            header = [cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)]
            if any(key in header for key in _KEYS):
                return _table_body(text.split("\n", start + 1)[start + 1 :], start + 1, header, delimiter, name)
    return None


def _table_body(body: list[str], offset: int, header: list[str], delimiter: str, name: str) -> Rows:
    csv.field_size_limit(MAX_FILE_BYTES)
    is_list = len(header) == 1  # Then an unquoted delimiter is part of the prompt.
    reader = csv.reader(io.StringIO("".join(body)), delimiter=delimiter, skipinitialspace=not is_list, strict=True)
    line = offset + 1
    try:
        for cells in reader:
            if is_list:
                cells = [delimiter.join(cells)]
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{name}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                    f"Put quotes around a prompt that has {format_value(delimiter)} in it."
                )
            row = {key: _cell(key, cell.strip()) for key, cell in zip(header, cells, strict=False)}
            if any(row.values()) and [cell.strip().lower() for cell in cells] != header:
                yield f"line {line}", row
            line = offset + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: not valid CSV ({error}). Check its quotes.") from None


def _cell(key: str, cell: str) -> Any:
    if key in ("messages", "conversations", "turns") and cell.startswith("["):
        try:
            return parse_json(cell, key)[0]
        except InputError:
            return cell
    return cell


def _lowered(row: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in row.items()}


def as_prompt(row: Any, where: str) -> Prompt:
    """From a text, or from a row of a prompts file. `where` names it in an error."""
    if isinstance(row, Prompt):
        return row
    row = _lowered(row) if isinstance(row, dict) else {"prompt": row}
    key = next((key for key in _KEYS if row.get(key)), None)
    if key is None:
        found = join_truncated([format_value(key) for key in row]) or "nothing"
        raise InputError(f"{where}: no prompt. One of prompt, messages or turns must have text; the row has {found}.")
    value = row[key][0] if key == "turns" and isinstance(row[key], list) else row[key]
    if key == "instruction" and isinstance(value, str) and isinstance(row.get("input"), str):
        value = f"{value}\n\n{row['input']}".strip()
    turns = value if isinstance(value, list) else [{"role": "user", "content": value}]
    messages = [_message(turn, where) for turn in turns]
    answer = messages.pop()["content"] if messages[-1]["role"] == "assistant" else None
    if not messages or messages[-1]["role"] != "user" or not messages[-1]["content"].strip():
        raise InputError(f"{where}: the conversation has no user turn to answer.")
    return Prompt(messages=messages, category=str(row.get("category") or "").strip() or NO_CATEGORY, answer=answer)


def _message(turn: Any, where: str) -> dict[str, str]:
    fields = _lowered(turn) if isinstance(turn, dict) else {}
    role = _ROLES.get(str(fields.get("role", fields.get("from"))).strip().lower())
    content = fields.get("content", fields.get("value"))
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        content = "".join(part["text"] for part in content)
    if role is None or not isinstance(content, str):
        found = json.dumps(content if role else turn)[:80]
        raise InputError(f"{where}: {found} is not text from a system, user or assistant turn.")
    return {"role": role, "content": content.encode(errors="replace").decode()}
