"""A calibration's heatmap and findings, live or finished."""

from collections.abc import Callable

import streamlit as st

from dflash_core.jobs.calibration import calibration_of, slots_of
from dflash_core.measure.calibration import Calibration, Certainty
from dflash_core.review.markdown import literal
from dflash_core.store.runs import Run
from dflash_core.units import shown
from dflash_lens.app.charts.calibration import by_block_size, slot_heatmap
from dflash_lens.app.widgets.components import chart
from dflash_lens.app.widgets.job_status import log_panel, status_line
from dflash_lens.app.widgets.text import caption, problem, text_table, when

BADGES = {
    Certainty.MEASURED: ":green-badge[✓ measured]",
    Certainty.TIED: ":blue-badge[= tied]",
    Certainty.UNDETERMINED: ":gray-badge[? not determined]",
}


def calibration_panel(run: Run, apply: Callable[[Calibration], None] | None = None, key: str = "") -> None:
    """`key` tells a second panel on a page from the first."""
    status_line(run)
    found = calibration_of(run)
    with st.container():
        if found:
            caption(f"{run.title}, started {when(run.created)}.")
            _outcome(found, apply, run.id)
    if (gaps := run.progress.get("heatmap")) and (found is None or found.is_trusted):
        layers = len(next(iter(gaps.values())))
        chart(slot_heatmap(gaps, slots_of(run), layers), f"heatmap{key}", run.id)
    if found and found.is_trusted:
        rows = [
            {"Field": r.name, "Value": shown(r.value), "Finding": BADGES[r.certainty], "Evidence": r.evidence}
            for r in found.results
        ]
        text_table(rows, markup=["Finding"])
        st.caption("A margin is in nats of log-likelihood a draft token, with its 95% interval over prompts.")
        chart(by_block_size(found.by_block_size), f"block_sizes{key}", run.id)
    log_panel(run)


def _outcome(found: Calibration, apply: Callable[[Calibration], None] | None, run_id: int) -> None:
    if not found.is_trusted:
        problem(found.verdict)
        return
    st.success(literal(found.verdict), icon=":material/check_circle:")
    before, after, action = st.columns(3, vertical_alignment="center")
    before.metric("Acceptance length before", f"{found.before.value:.2f}", border=True)
    after.metric("Acceptance length after", f"{found.after.value:.2f}", border=True)
    if apply and action.button("Apply to the config", f"apply_{run_id}", type="primary", icon=":material/done:"):
        apply(found)
