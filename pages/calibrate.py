"""Recover the drafter's hidden settings by measurement."""

from functools import partial

import streamlit as st

from dflash_core.calibration.kind import CALIBRATION
from dflash_core.calibration.request import calibration_request, starting_point, unused_prompts_note
from dflash_core.errors import InputError
from dflash_core.formatting import human_bytes
from dflash_core.review.runnable import require_modelled, require_weights
from dflash_core.settings import current_settings
from dflash_core.store.clearing import clear_traces
from dflash_core.store.run_record import Status
from dflash_core.store.runs import latest_run
from dflash_core.store.traces import describe_traces, trace_files, traces_size_bytes
from dflash_lens.app import session
from dflash_lens.app.widgets.actions import destructive, notice
from dflash_lens.app.widgets.calibration_results import calibration_panel
from dflash_lens.app.widgets.job_form import answers_from_file_option, model_options, new_tokens_input, warn_if_busy
from dflash_lens.app.widgets.job_status import live_panel, run_to_show, start_and_watch, start_button
from dflash_lens.app.widgets.memory_plan import checked_for_memory
from dflash_lens.app.widgets.text import remark, showing_errors
from dflash_lens.app.widgets.trace_input import prompts_and_trace, trace_api_key


def form() -> None:
    given = prompts_and_trace("calibration", pair, pair.target)
    st.caption("Use prompts like those that the drafter was trained on. A window shows only in prompts longer than it.")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        new_tokens = new_tokens_input(st.container(width=200), "calibration", least=8)
        from_file = given.get("answers_from_file") or answers_from_file_option("calibration")
    with st.expander("More options"):
        options = model_options("calibration")
        traces_panel()
    warn_if_busy(options["gpus"])
    request = None
    if given["prompts"]:
        options |= given | {"answers_from_file": from_file}
        asked = calibration_request(pair, start, max_new_tokens=new_tokens, **options)
        if note := unused_prompts_note(asked):
            remark(note)
        request = checked_for_memory(CALIBRATION, asked)
    if start_button(CALIBRATION, is_ready=bool(request)) and request:
        start_and_watch(CALIBRATION, request, trace_api_key(request))
        st.rerun()


def traces_panel() -> None:
    files = trace_files()
    st.caption(
        f"Recorded traces take {human_bytes(traces_size_bytes())} of at most "
        f"{human_bytes(current_settings().trace_cap_bytes)}."
    )
    if files:
        question = f"Delete {describe_traces(files)}? They only save time, and are recorded again when needed."
        destructive(
            "Clear the traces", question, "Clear them", "traces", lambda: clear_traces(files), hash(tuple(files))
        )
    notice("traces")


st.title("Calibrate")
st.markdown(
    "Find the layer ids, RoPE and other hidden settings under which the drafter best predicts the target's own answers."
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
with st.expander("New calibration", expanded=run is None, key=f"form_{run and run.id}"), showing_errors():
    form()
if run:
    live_panel(run, partial(calibration_panel, pair=pair, present=start))
has_ended_early = run is not None and not run.is_active and run.status is not Status.FINISHED
if run and has_ended_early and (finished := latest_run(CALIBRATION.name, run.drafter, run.target, finished=True)):
    st.subheader("The last finished calibration")
    calibration_panel(finished, pair, start, key="_finished")
