"""A calibration's heatmap and findings, live or finished."""

import streamlit as st

from dflash_core.calibration.results import CalibrationRun
from dflash_core.calibration.settings_found import IDS, SEARCHED_FIELDS, Certainty, searched_fields
from dflash_core.calibration.verdict import Calibration, Outcome
from dflash_core.config.config import Config
from dflash_core.families.base.measured import why_not_these
from dflash_core.formatting import format_time, format_value
from dflash_core.pair.pair import Pair
from dflash_core.review.markdown import literal
from dflash_core.store.run_record import Run
from dflash_lens.app import session
from dflash_lens.app.charts.calibration import by_block_size, slot_heatmap
from dflash_lens.app.navigation import link_to, switch_to
from dflash_lens.app.widgets.components import chart
from dflash_lens.app.widgets.job_status import log_panel, status_line
from dflash_lens.app.widgets.text import caution, problem, text_table

BADGES = {
    Certainty.MEASURED: ":green-badge[✓ measured]",
    Certainty.TIED: ":blue-badge[= tied]",
    Certainty.UNDETERMINED: ":gray-badge[? not determined]",
    Certainty.RECOMMENDED: ":gray-badge[recommended]",
}


def calibration_panel(run: Run, pair: Pair | None = None, present: Config | None = None, key: str = "") -> None:
    """With a pair and its `present` config, it offers to apply the result, if that is about this very pair.

    `key` tells a second panel on a page from the first.
    """
    stored = CalibrationRun(run)
    found, start = stored.identified, stored.starting_config
    if found and pair and (why := why_not_these(found.measured_on, pair.drafter.checkpoint, pair.target)):
        caution(f"{run.title} ran {why}, so it says nothing about this pair. Calibrate again.")
        link_to("Runs", "What it found then", run=str(run.id))
        return
    status_line(run)
    with st.container():
        if found:
            _outcome(found)
            _origin(run, start, present)
        if found and found.is_trusted and present:
            _offer(found, present, run.id)
    if found is None or found.is_trusted:
        _findings(stored, key)
    elif found.results:
        with st.expander("What the search found, which is not trusted"):
            _findings(stored, key)
    log_panel(run)


def _findings(stored: CalibrationRun, key: str) -> None:
    run, start = stored.run, stored.starting_config
    if gaps := stored.heatmap:
        layers = len(next(iter(gaps.values())))
        taps = [result for result in stored.found.results if result.field == IDS] if stored.found else []
        chart(slot_heatmap(gaps, len(start[IDS]), layers, taps), f"heatmap{key}", run.id)
    if found := stored.found:
        rows = [
            {"Field": r.name, "Value": format_value(r.value), "Finding": BADGES[r.certainty], "Evidence": r.evidence}
            for r in found.results
        ]
        text_table(rows, markup=["Finding"])
        st.caption(
            "A margin is in nats of log-likelihood a draft token, with its 95% interval over the held-out prompts."
        )
        if found.by_block_size:
            chart(by_block_size(found.by_block_size), f"block_sizes{key}", run.id)


def _outcome(found: Calibration) -> None:
    if not found.is_trusted:
        (caution if found.outcome is Outcome.INCONCLUSIVE else problem)(found.verdict)
        return
    st.success(literal(found.verdict), icon=":material/check_circle:")
    before, after = st.columns(2)
    before.metric("Acceptance length before", f"{found.before.value:.2f}", border=True)
    after.metric("Acceptance length after", f"{found.after.value:.2f}", border=True)


def _origin(run: Run, start: Config, present: Config | None) -> None:
    with st.expander(literal(f"{run.title}, started {format_time(run.created)}, and the config that it started from")):
        text_table([{"Field": name, "Value": format_value(start[name])} for name in searched_fields(start)])
    if present and (changed := [name for name in SEARCHED_FIELDS if present[name] != start[name]]):
        was = "; ".join(f"{name} was {format_value(start[name])}" for name in changed)
        caution(f"This run started from another config than the present one, and its figures are for that: {was}.")


def _offer(found: Calibration, present: Config, run_id: int) -> None:
    new = found.applied_to(present)
    changes = [
        f"{n} from {format_value(present[n])} to {format_value(new[n])}"
        for n in SEARCHED_FIELDS
        if new[n] != present[n]
    ]
    what = (
        f"It changes {'; '.join(changes)}." if changes else "It changes no value, and marks those that were measured."
    )
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        is_asked = st.button("Apply to the config", f"apply_{run_id}", type="primary", icon=":material/done:")
        st.caption(literal(f"{what} Only a clear win replaces a stated or typed value."), width="stretch")
    if is_asked:
        session.apply_config(new)
        switch_to("Config")
