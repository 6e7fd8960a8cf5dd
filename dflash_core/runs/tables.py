"""Figures as the cells of a table."""

from dflash_core.stats.intervals import Estimate

NOT_MEASURED = "–"


def estimate_text(estimate: Estimate | None, spec: str = ".2f", unit: str = "") -> str:
    return estimate.text(spec, unit) if estimate else NOT_MEASURED


def measured_columns(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    return [{name: cell for name, cell in row.items() if any(r[name] != NOT_MEASURED for r in rows)} for row in rows]
