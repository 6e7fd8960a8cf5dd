"""CSV in which text stays text."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

FORMULA_STARTS = ("=", "+", "-", "@")


def to_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    out = io.StringIO()
    writer = csv.writer(out)
    if rows:
        writer.writerow(rows[0])
    writer.writerows([_inert(cell) for cell in row.values()] for row in rows)
    return "\ufeff" + out.getvalue()  # The byte-order mark tells Excel that it is UTF-8.


def _inert(cell: Any) -> Any:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe leads it."""
    risky = isinstance(cell, str) and (cell.lstrip().startswith(FORMULA_STARTS) or cell.startswith(("\t", "\r")))
    return f"'{cell}" if risky else cell
