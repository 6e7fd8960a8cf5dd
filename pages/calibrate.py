"""Recover the drafter's hidden settings by measurement."""

import streamlit as st

from dflash_core.errors import InputError
from dflash_core.jobs.calibration import (
    CALIBRATION,
    calibration_of,
    calibration_request,
    start_calibration,
    starting_point,
)
from dflash_core.measure.calibration import Calibration, Certainty
from dflash_core.measure.request import DEFAULT_NEW_TOKENS
from dflash_core.review.markdown import literal
from dflash_core.review.runnable import require_modelled, require_weights
from dflash_core.settings import trace_cap_bytes
from dflash_core.store.runs import Run
from dflash_core.store.traces import clear_traces, traces_size_bytes
from dflash_core.units import human_bytes, shown
from dflash_lens.app import session
from dflash_lens.app.charts.calibration import by_block_size, slot_heatmap
from dflash_lens.app.navigation import page
from dflash_lens.app.widgets.components import chart
from dflash_lens.app.widgets.job_form import estimate_option, model_options, prompts_input, warn_if_busy
from dflash_lens.app.widgets.job_status import live_panel, log_panel, run_to_show, status_line, watch
from dflash_lens.app.widgets.memory_plan import checked_for_memory
from dflash_lens.app.widgets.text import explained, problem, remark, text_table

BADGES = {
    Certainty.MEASURED: ":green-badge[✓ measured]",
    Certainty.TIED: ":blue-badge[= tied]",
    Certainty.UNDETERMINED: ":gray-badge[? not determined]",
}


def form() -> None:
    prompts = prompts_input(pair, "calibration_prompts")
    st.caption("Use prompts like those that the drafter was trained on. A window shows only in prompts longer than it.")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        new_tokens = st.number_input("New tokens, at most", 8, 4096, DEFAULT_NEW_TOKENS, step=16, width=200)
        estimate = estimate_option()
    with st.expander("More options"):
        options = model_options("calibration")
        st.caption(
            f"Recorded traces take {human_bytes(traces_size_bytes())} of at most {human_bytes(trace_cap_bytes())}."
        )
        if st.button("Clear the traces", help="They only save time, and are recorded again when needed."):
            clear_traces()
            st.rerun()
    warn_if_busy(options["gpus"])
    request = None
    if prompts:
        asked = calibration_request(
            pair, start, prompts=prompts, max_new_tokens=new_tokens, estimate=estimate, **options
        )
        request = checked_for_memory(asked, "calibration")
    if st.button("Start", type="primary", icon=":material/play_arrow:", disabled=not request) and request:
        watch(CALIBRATION, start_calibration(request))
        st.rerun()


def outcome(found: Calibration) -> None:
    if not found.is_trusted:
        problem(found.verdict)
        return
    st.success(literal(found.verdict), icon=":material/check_circle:")
    before, after, action = st.columns(3, vertical_alignment="center")
    before.metric("Acceptance length before", f"{found.before.value:.2f}", border=True)
    after.metric("Acceptance length after", f"{found.after.value:.2f}", border=True)
    if action.button("Apply to the config", type="primary", icon=":material/done:"):
        session.apply_config(found.applied_to(start))
        st.switch_page(page("Config"))


def draw(run: Run) -> None:
    status_line(run)
    found = calibration_of(run)
    with st.container():
        if found:
            outcome(found)
    if (gaps := run.progress.get("heatmap")) and (found is None or found.is_trusted):
        chart(slot_heatmap(gaps, len(start["target_layer_ids"]), pair.target.num_hidden_layers), "heatmap", run.id)
    if found and found.is_trusted:
        rows = [
            {"Field": r.name, "Value": shown(r.value), "Finding": BADGES[r.certainty], "Evidence": r.evidence}
            for r in found.results
        ]
        text_table(rows, markup=["Finding"])
        st.caption("A margin is in nats of log-likelihood a draft token, with its 95% interval over prompts.")
        chart(by_block_size(found.by_block_size), "block_sizes", run.id)
    log_panel(run)


st.title("Calibrate")
st.markdown(
    "Find the layer ids, mask token, RoPE and masks under which the drafter best predicts the target's own answers."
)
pair = session.require_pair()
start = starting_point(pair, session.current_config(pair))
try:
    require_weights(pair.drafter.checkpoint, pair.target.checkpoint)
    require_modelled(pair, start)
except InputError as error:
    remark(str(error))
    st.stop()
run = run_to_show(CALIBRATION)
if run and (run.drafter, run.target) != (pair.drafter.checkpoint.location, pair.target.checkpoint.location):
    run = None
with st.expander("New calibration", expanded=run is None, key=f"form_{run and run.id}"), explained():
    form()
if run:
    live_panel(run, draw)
