"""The table of every stored run."""

from functools import lru_cache
from typing import Any

import streamlit as st

from dflash_core.jobs.kinds.benchmark import BENCHMARK
from dflash_core.jobs.kinds.calibration import calibration_of
from dflash_core.jobs.results import load_results
from dflash_core.store.runs import Run
from dflash_lens.app import session
from dflash_lens.app.navigation import run_link
from dflash_lens.app.widgets.text import when

FORMATS = {"Acceptance length": "%.2f", "Speed-up": "%.2f×", "Tokens/s": "%.1f"}


def run_table(stored: list[Run]) -> None:
    columns: dict[str, Any] = {name: st.column_config.NumberColumn(format=spec) for name, spec in FORMATS.items()}
    columns["Link"] = st.column_config.LinkColumn(display_text="Open", width=50)
    height = min(283, 38 + 35 * len(stored))
    st.dataframe([_row(run) for run in stored], hide_index=True, column_config=columns, placeholder="–", height=height)


def _row(run: Run) -> dict[str, object]:
    figures = _figures(run)
    return {
        "Run": run.id,
        "Link": run_link(run.id),
        "Name": run.name,
        "Started": when(run.created),
        "Status": run.status.value,
        "Job": run.facts.get("engine", run.kind.capitalize()),
        "Acceptance length": figures.get("acceptance_length"),
        "Speed-up": figures.get("speedup"),
        "Tokens/s": figures.get("tokens_per_s"),
        "Drafter": run.drafter and session.label(run.drafter),
        "Target": session.label(run.target) if run.target else run.facts.get("served_model"),
    }


def _figures(run: Run) -> dict[str, Any]:
    """A sweep's are its best setting's. A run that ended early has those of what it recorded."""
    if run.kind != BENCHMARK:
        found = calibration_of(run)
        return {"acceptance_length": found.after.value} if found else {}
    return dict(run.facts.get("best_figures") or ({} if run.is_active else _from_records(run.id, run.created)))


@lru_cache(10_000)
def _from_records(run_id: int, _created: float) -> dict[str, Any]:
    return load_results(run_id).best_figures
