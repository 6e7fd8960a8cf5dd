"""A file of prompts, read as far as it is needed."""

import gzip
import io
import os
import re
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import IO

from dflash_core.checkpoint.files import reading
from dflash_core.checkpoint.sources.allowed_paths import is_allowed_path, require_allowed_path
from dflash_core.checkpoint.sources.hub_id import parse_data_set_id
from dflash_core.checkpoint.sources.local import pasted_path, unquoted
from dflash_core.errors import InputError
from dflash_core.formatting import format_value, join_truncated, plural
from dflash_core.parsing.foreign import wrong_file_cause
from dflash_core.workload.prompt_files.conversations import as_prompt, unapplied_options
from dflash_core.workload.prompt_files.rows import MAX_FILE_BYTES, Rows, text_rows, too_large
from dflash_core.workload.prompts import Prompt, every_turn

FIRST_READS_BYTES = (1_000_000, 8_000_000, 32_000_000, MAX_FILE_BYTES)
"""With a limit, so much of a text file is read, then more if that had too few prompts."""
PARQUET_BATCH_ROWS = 256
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
        return [*self.notes, *[skipped] * bool(self.skipped)]


def load_prompts(path: Path) -> list[Prompt]:
    """For the program's own files, which need not be in a folder that users may read. Users' go to `open_prompts`."""
    with reading(path), path.open("rb") as file:
        return _read(file, path.name, None, None).prompts


def open_prompts(location: str, column: str | None = None, limit: int | None = None) -> PromptsFile:
    """From a path, or from a data set on the Hub. A path that exists wins over an id of the same spelling."""
    path, notes = pasted_path(location), list[str]()
    if not (is_allowed_path(path) and os.path.lexists(path)) and (hub_id := parse_data_set_id(unquoted(location))):
        from dflash_core.workload.prompt_files.data_sets import fetch_data_file  # Its imports are slow.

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
        found = _collect(PromptsFile(name), _parquet_rows(file, name), column, limit)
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
        with suppress(InputError):  # A larger part may be sound, and the whole file's error is the right one.
            # One more prompt than is needed shows that the last needed one was not cut off.
            if limit and len(_parse(data, name, column, limit + 1, is_whole=False).prompts) > limit:
                return _parse(data, name, column, limit, is_whole=False)
    if len(data := data + file.read(MAX_FILE_BYTES + 1 - len(data))) > MAX_FILE_BYTES:
        raise too_large(name)
    return _parse(data, name, column, limit, is_whole=True)


def _parse(data: bytes, name: str, column: str | None, limit: int | None, is_whole: bool) -> PromptsFile:
    from dflash_core.parsing.text import decode_text  # Its tables take 32 MB, which the light commands do not need.

    if cause := wrong_file_cause(data[:512]):
        raise InputError(f"{name} {cause}")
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


def _parquet_rows(file: IO[bytes], name: str) -> Rows:
    import pyarrow.parquet

    size_bytes, number = 0, count(1)
    try:
        for batch in pyarrow.parquet.ParquetFile(file).iter_batches(PARQUET_BATCH_ROWS):
            if (size_bytes := size_bytes + batch.nbytes) > MAX_FILE_BYTES:
                raise too_large(name)
            yield from ((f"row {next(number)}", row) for row in batch.to_pylist())
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} is a damaged Parquet file: {error}") from None


def _collect(found: PromptsFile, rows: Rows, column: str | None, limit: int | None) -> PromptsFile:
    unapplied: Counter[str] = Counter()
    for where, row in rows:
        try:
            if isinstance(row, InputError):
                raise row
            found.prompts.append(as_prompt(row, f"{found.name}, {where}", column))
            unapplied.update(unapplied_options(row))
        except InputError as error:
            found.skipped, found.causes = found.skipped + 1, [*found.causes, str(error)][:MOST_CAUSES]
        if len(found.prompts) == limit:
            break
    found.notes += [f"{key} is not applied, though it is set in {plural(n, 'row')}." for key, n in unapplied.items()]
    return found


def turns_to_run(prompts: list[Prompt], all_turns: bool) -> tuple[list[Prompt], list[str]]:
    """The prompts of a job, and a warning if that leaves turns out."""
    if all_turns:
        return every_turn(prompts), []
    count = sum(bool(prompt.later_turns) for prompt in prompts)
    note = f"Only the first turn is run of {plural(count, 'conversation')}. To run the others, ask for all turns."
    return prompts, [note] * bool(count)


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
