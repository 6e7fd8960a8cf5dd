"""A file of prompts, read as far as it is needed."""

import gzip
import io
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from dflash_core.checkpoint.files import reading
from dflash_core.checkpoint.sources.allowed_paths import is_allowed_path, require_allowed_path
from dflash_core.checkpoint.sources.hub_id import parse_data_set_id
from dflash_core.checkpoint.sources.local import pasted_path, unquoted
from dflash_core.errors import InputError, LimitError
from dflash_core.formatting import format_value, human_bytes, join_truncated, plural
from dflash_core.parsing.foreign import refuse_wrong_file
from dflash_core.prompts.bounds import MAX_FILE_BYTES, MAX_LINES, MAX_ROWS, MAX_VALUES, size_of, too_large, too_much
from dflash_core.prompts.conversations import as_prompt, unapplied_options
from dflash_core.prompts.prompt import Prompt, every_turn
from dflash_core.prompts.rows import Rows, text_rows

FIRST_READS_BYTES = (1_000_000, 8_000_000, 32_000_000, MAX_FILE_BYTES)
"""With a limit, so much of a text file is read, then more if that had too few prompts."""
MOST_CAUSES = 3


@dataclass
class PromptsFile:
    name: str
    prompts: list[Prompt] = field(default_factory=list)
    skipped: int = 0
    causes: list[str] = field(default_factory=list)
    """Why the first few rows were skipped."""
    notes: list[str] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        skipped = f"Skipped {plural(self.skipped, 'unusable row')}. {' '.join(self.causes)}"
        return [*self.notes, skipped] if self.skipped else self.notes


def load_prompts(path: Path) -> list[Prompt]:
    """For the program's own files, which need not be in a folder that users may read. Users' go to `open_prompts`."""
    with reading(path), path.open("rb") as file:
        return _read(file, path.name, None, None).prompts


def open_prompts(location: str, column: str | None = None, limit: int | None = None) -> PromptsFile:
    """From a path, or from a data set on the Hub. A path that exists wins over an id of the same spelling."""
    path, notes = pasted_path(location), list[str]()
    if not (is_allowed_path(path) and os.path.lexists(path)) and (hub_id := parse_data_set_id(unquoted(location))):
        from dflash_core.prompts.data_sets import fetch_data_file  # Its imports are slow.

        path, notes = fetch_data_file(hub_id, is_limited=limit is not None)
    else:
        require_allowed_path(path)
    with reading(path), path.open("rb") as file:
        found = _read(file, path.name, column, limit)
    return replace(found, notes=[*notes, *found.notes])


def read_prompts(data: bytes, name: str, column: str | None = None, limit: int | None = None) -> PromptsFile:
    return _read(io.BytesIO(data), name, column, limit)


def _read(file: io.BufferedReader | io.BytesIO, name: str, column: str | None, limit: int | None) -> PromptsFile:
    column = (column or "").strip().lower() or None
    start = file.peek(4)[:4] if isinstance(file, io.BufferedReader) else file.getbuffer()[:4].tobytes()
    if start == b"PK\x03\x04":
        raise InputError(f"{name} is a spreadsheet or an archive. Save it as CSV or JSON Lines.")
    if start == b"PAR1":
        from dflash_core.prompts.parquet import parquet_rows  # Loads pyarrow.

        found = _collect(PromptsFile(name), parquet_rows(file, name, column), column, limit)
    elif start.startswith(b"\x1f\x8b"):
        try:
            found = _read_text(gzip.GzipFile(fileobj=file), re.sub(r"(?i)\.gz(ip)?$", "", name), column, limit)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{name} is a damaged gzip file: {error}.") from None
    else:
        found = _read_text(file, name, column, limit)
    if not found.prompts:
        raise InputError(" ".join([f"{name} holds no prompts.", *found.causes]))
    return found


def _read_text(file: io.BufferedIOBase, name: str, column: str | None, limit: int | None) -> PromptsFile:
    data = b""
    for size in FIRST_READS_BYTES if limit else ():
        if len(data := data + file.read(size - len(data))) < size:
            break
        try:
            # One more prompt than is needed shows that the last needed one was not cut off.
            if limit and len(_parse(data, name, column, limit + 1, is_whole=False).prompts) > limit:
                return _parse(data, name, column, limit, is_whole=False)
        except LimitError:
            raise
        except InputError:
            continue  # A larger part may be sound, and the whole file's error is the right one.
    if len(data := data + file.read(MAX_FILE_BYTES + 1 - len(data))) > MAX_FILE_BYTES:
        raise too_large(name)
    return _parse(data, name, column, limit, is_whole=True)


def _parse(data: bytes, name: str, column: str | None, limit: int | None, is_whole: bool) -> PromptsFile:
    from dflash_core.parsing.text import decode_text  # Its tables take 32 MB, which the light commands do not need.

    refuse_wrong_file(data[:512], name)
    if max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        raise too_much(name, f"{MAX_LINES:,} lines")
    text, found = decode_text(data, name, is_whole), PromptsFile(name)
    if "\0" in text.content:
        raise InputError(f"{name} is not a text file. Give JSON Lines, JSON, CSV, Parquet or plain text.")
    _collect(found, text_rows(text.content, name, column, is_whole, found.notes), column, limit)
    if found.prompts and not text.encoding.startswith("utf"):
        sample = next((prompt.text for prompt in found.prompts if not prompt.text.isascii()), found.prompts[0].text)
        found.notes.append(
            f"{name} is not UTF-8, and was read as {text.encoding.upper()}, which is a guess. If this looks wrong, "
            f"save the file as UTF-8: {format_value(sample, 80)}"
        )
    return found


def _collect(found: PromptsFile, rows: Rows, column: str | None, limit: int | None) -> PromptsFile:
    unapplied: Counter[str] = Counter()
    values = 0
    for number, (where, row) in enumerate(rows, 1):
        if number > MAX_ROWS:
            raise too_much(found.name, f"{MAX_ROWS:,} rows", None if found.prompts else " ".join(found.causes))
        try:
            if isinstance(row, InputError):
                raise row
            found.prompts.append(prompt := as_prompt(row, f"{found.name}, {where}", column))
        except InputError as error:
            found.skipped, found.causes = found.skipped + 1, [*found.causes, str(error)][:MOST_CAUSES]
            continue
        unapplied.update(unapplied_options(row))
        if (values := values + size_of([prompt.content, prompt.later_turns])[0]) > MAX_VALUES:
            raise too_much(found.name, f"{MAX_VALUES:,} values in its turns and tools")
        if len(found.prompts) == limit:
            break
    found.notes += [f"{key} is not applied, though it is set in {plural(n, 'row')}." for key, n in unapplied.items()]
    return found


def turns_to_run(prompts: list[Prompt], all_turns: bool) -> tuple[list[Prompt], list[str]]:
    """The prompts of a job, and a warning if that leaves turns out."""
    if all_turns:
        return _within_bounds(every_turn(prompts)), []
    count = sum(bool(prompt.later_turns) for prompt in prompts)
    note = f"Only the first turn is run of {plural(count, 'conversation')}. To run the others, ask for all turns."
    return prompts, [note] if count else []


def _within_bounds(turns: Iterator[Prompt]) -> list[Prompt]:
    """Each turn's prompt repeats all the turns before it, so a conversation grows with the square of its length."""
    found, values, characters = [], 0, 0
    for prompt in turns:
        own_values, own_characters = size_of(prompt.content)
        values, characters = values + own_values, characters + own_characters
        if values > MAX_VALUES or characters > MAX_FILE_BYTES:
            raise LimitError(
                f"With every turn as a prompt of its own, these conversations come to more than {MAX_VALUES:,} values "
                f"or {human_bytes(MAX_FILE_BYTES)}. Run fewer or shorter ones, or only one turn of each."
            )
        found.append(prompt)
    return found


def preview_rows(prompts: list[Prompt]) -> list[dict[str, str]]:
    return [
        {
            "Prompt": str(number),
            "Category": prompt.category,
            "Turns": join_truncated([message["role"] for message in prompt.messages], 6),
            "Tools": str(len(prompt.tools or ())),
            "Last turn": format_value(prompt.text, 80),
        }
        for number, prompt in enumerate(prompts, start=1)
    ]
