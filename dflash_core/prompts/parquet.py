"""The rows of a Parquet file. Only a prompt's columns are read, and a row is measured before it is built."""

from collections.abc import Collection
from itertools import count
from typing import IO, Any

import pyarrow
import pyarrow.compute
import pyarrow.parquet

from dflash_core.errors import InputError
from dflash_core.formatting import format_value, human_bytes, join_truncated
from dflash_core.prompts.bounds import MAX_FILE_BYTES, MAX_VALUES, MAX_VALUES_A_ROW, too_large, too_much
from dflash_core.prompts.conversations import ENVELOPE_KEYS, PROMPT_KEYS, USED_KEYS
from dflash_core.prompts.rows import Rows

BATCH_ROWS = 64
BUFFER_BYTES = 2**20
MOST_COMPRESSION = 100
"""No text compresses by more. A page is unpacked whole, so a large column that does is refused unread."""
MAX_ROW_BYTES = 10_000_000
TEXT_TYPES = (pyarrow.string(), pyarrow.large_string(), pyarrow.binary(), pyarrow.large_binary())


def parquet_rows(file: IO[bytes], name: str, column: str | None) -> Rows:
    try:
        yield from _rows(file, name, column)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} is a damaged Parquet file: {error}") from None


def _rows(file: IO[bytes], name: str, column: str | None) -> Rows:
    metadata, keys = pyarrow.parquet.read_metadata(file), [column] if column else list(PROMPT_KEYS)
    names = {each: each.strip().lower() for each in metadata.schema.to_arrow_schema().names}
    if {*keys, *ENVELOPE_KEYS}.isdisjoint(names.values()):
        found = join_truncated(list(map(format_value, names)), 12)
        raise InputError(
            f"{name} has no column named {' or '.join(keys)}. It has {found}. Name the column.", "--column"
        )
    wanted = [each for each, key in names.items() if key in keys or key in USED_KEYS]
    size_bytes, number = 0, count(1)
    for group in range(metadata.num_row_groups):
        chunks = _chunks(metadata.row_group(group), wanted, name)
        # Text in a dictionary stays there, since a million rows may each name the same megabyte.
        coded = [chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page and not _shares_prefixes(chunk)]
        parquet = pyarrow.parquet.ParquetFile(file, metadata=metadata, read_dictionary=coded, buffer_size=BUFFER_BYTES)
        largest = max((chunk.total_uncompressed_size for chunk in filter(_shares_prefixes, chunks)), default=1)
        batch_rows = max(1, min(BATCH_ROWS, MAX_FILE_BYTES // largest))
        for batch in parquet.iter_batches(batch_rows, [group], wanted, use_threads=False):
            is_small = sum(map(_unpacked_bytes, batch.columns)) <= MAX_ROW_BYTES
            for part in [batch] if is_small else (batch.slice(row, 1) for row in range(len(batch))):
                if (own_bytes := sum(map(_unpacked_bytes, part.columns))) > MAX_ROW_BYTES:
                    raise too_much(f"{name}, row {next(number)},", human_bytes(MAX_ROW_BYTES), "No prompt is so long.")
                if (size_bytes := size_bytes + own_bytes) > MAX_FILE_BYTES:
                    raise too_large(name)
                yield from ((f"row {next(number)}", row) for row in part.to_pylist())


def _chunks(group: Any, wanted: Collection[str], name: str) -> list[Any]:
    """The group's chunks of these columns."""
    chunks = [
        chunk
        for chunk in map(group.column, range(group.num_columns))
        if any(chunk.path_in_schema == each or chunk.path_in_schema.startswith(f"{each}.") for each in wanted)
    ]
    for chunk in chunks:
        most = MOST_COMPRESSION * chunk.total_compressed_size
        if chunk.total_uncompressed_size > max(MAX_FILE_BYTES, most):
            raise too_much(name, f"{human_bytes(MAX_FILE_BYTES)} in a column that is nearly all repetition", "")
        if chunk.num_values > max(MAX_VALUES, group.num_rows * MAX_VALUES_A_ROW // BATCH_ROWS):
            raise too_much(name, f"{MAX_VALUES:,} values in the lists of {chunk.path_in_schema}", "")
    return chunks


def _shares_prefixes(chunk: Any) -> bool:
    """Then each row may unpack to as much as the whole chunk."""
    return "DELTA_BYTE_ARRAY" in chunk.encodings


def _unpacked_bytes(array: Any) -> int:
    """About what it takes once every value is an object of its own."""
    if pyarrow.types.is_struct(array.type):
        return 64 * len(array) + sum(map(_unpacked_bytes, array.flatten()))
    if pyarrow.types.is_map(array.type):
        return _unpacked_bytes(array.values)
    if hasattr(array, "value_lengths") and pyarrow.types.is_nested(array.type):
        return _unpacked_bytes(array.flatten())
    if pyarrow.types.is_dictionary(array.type) and array.type.value_type in TEXT_TYPES:
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        return 8 * len(array) + int(pyarrow.compute.sum(lengths).as_py() or 0)
    return 8 * len(array) + int(array.nbytes)
