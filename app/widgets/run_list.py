"""The table of every stored run."""

from typing import Any

import streamlit as st

from dflash_core.formatting import format_time
from dflash_core.kinds import job_kind
from dflash_core.store.run_record import Run
from dflash_lens.app import session
from dflash_lens.app.navigation import run_link

FORMATS = {"Acceptance length": "%.2f", "Speed-up": "%.2f×", "Tokens/s": "%.1f"}


def run_table(stored: list[Run]) -> None:
    columns: dict[str, Any] = {name: st.column_config.NumberColumn(format=spec) for name, spec in FORMATS.items()}
    columns["Link"] = st.column_config.LinkColumn(display_text="Open", width=50)
    height = min(283, 38 + 35 * len(stored))
    st.dataframe([_row(run) for run in stored], hide_index=True, column_config=columns, placeholder="–", height=height)


def _row(run: Run) -> dict[str, object]:
    listing = job_kind(run.kind).listing(run)
    return {
        "Run": run.id,
        "Link": run_link(run.id),
        "Name": run.name,
        "Started": format_time(run.created),
        "Status": run.status.value,
        "Job": listing.job,
        "Acceptance length": listing.figures.acceptance_length,
        "Speed-up": listing.figures.speedup,
        "Tokens/s": listing.figures.tokens_per_s,
        "Drafter": listing.contender or (run.drafter and session.label(run.drafter)),
        "Target": session.label(run.target) if run.target else listing.served_model,
    }
