"""From a bare file to a verdict, a serving command and a report."""

from functools import partial

import streamlit as st

from dflash_core.checkpoint.digest import present_digest
from dflash_core.checkup.kind import CHECKUP, CheckupRun
from dflash_core.checkup.request import checkup_request, notice
from dflash_core.checkup.verdict import Outcome
from dflash_core.store.run_record import Status
from dflash_lens.app import session
from dflash_lens.app.navigation import link_to, switch_to
from dflash_lens.app.widgets import actions
from dflash_lens.app.widgets.checkup_results import checkup_panel
from dflash_lens.app.widgets.checkup_start import latest_checkup, start_checkup
from dflash_lens.app.widgets.job_form import model_options, new_tokens_input, warn_if_busy
from dflash_lens.app.widgets.job_status import live_panel, start_button
from dflash_lens.app.widgets.report_downloads import report_downloads
from dflash_lens.app.widgets.text import caption, remark, showing_errors
from dflash_lens.app.widgets.trace_input import prompts_and_trace

NEXT = {
    Outcome.READY: ("Benchmark", "Next: measure its speed"),
    Outcome.WEAK: ("Adapt", "Next: adapt it to your prompts"),
    Outcome.INCONCLUSIVE: ("Calibrate", "Next: calibrate on more prompts"),
    Outcome.UNKNOWN: ("Config", "Next: review the config"),
    Outcome.FAULTY: ("Config", "Next: mend the config"),
}


def form() -> None:
    given = prompts_and_trace("checkup", pair, pair.target)
    new_tokens = new_tokens_input(st.container(width=200), "checkup", least=8)
    with st.expander("More options"):
        options = model_options("checkup")
    warn_if_busy(options["gpus"])
    caption(notice(pair, config))
    if start_button(CHECKUP, is_ready=bool(given["prompts"])):
        start_checkup(pair, checkup_request(pair, config, max_new_tokens=new_tokens, **options | given))
        st.rerun()


def next_steps(stored: CheckupRun) -> None:
    run, found = stored.run, stored.config
    if run.status is not Status.FINISHED:
        again = actions.action_callback("checkup", partial(start_checkup, pair, stored.request))
        st.button("Go on", f"again_{run.id}", "Finished steps are reused.", again, icon=":material/refresh:")
    report_downloads(run.id, primary=True)
    is_these_weights = run.facts.drafter_sha256 == present_digest(pair.drafter.checkpoint)
    if stored.outcome is Outcome.READY and found and is_these_weights and found.document != config.document:
        if st.button("Apply its config, and measure its speed", f"apply_{run.id}", icon=":material/arrow_forward:"):
            session.apply_config(found)
            switch_to("Benchmark")
    elif stored.outcome:
        link_to(*NEXT[stored.outcome])


st.title("Checkup")
st.markdown("Review, calibrate what is guessed, replay, ask the engines and plan the memory, all in one go.")
pair = session.require_pair()
if not pair.drafter.kind.has_config:
    remark("An MTP head has no config to recover. The Config page reviews it, and Choose measures it.")
    st.stop()
config, run = session.current_config(pair), latest_checkup(pair)
with st.expander("New checkup", expanded=run is None, key=f"form_{run and run.id}"), showing_errors():
    form()
if run:
    with st.container(horizontal=True, vertical_alignment="center"):
        if not run.is_active:
            next_steps(CheckupRun(run))
    actions.notice("checkup")
    live_panel(run, checkup_panel)
