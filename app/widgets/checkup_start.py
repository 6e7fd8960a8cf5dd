"""Starting a checkup, from its own page or by the one button on the first."""

import streamlit as st

from dflash_core.checkup.kind import CHECKUP
from dflash_core.checkup.request import CheckupRequest, checkup_request, notice
from dflash_core.pair.pair import Pair
from dflash_core.review.markdown import literal
from dflash_core.store.run_record import Run
from dflash_core.store.runs import latest_run
from dflash_lens.app import session
from dflash_lens.app.navigation import switch_to
from dflash_lens.app.widgets.job_status import start_and_watch
from dflash_lens.app.widgets.trace_input import trace_api_key


def latest_checkup(pair: Pair) -> Run | None:
    return latest_run(CHECKUP.name, pair.drafter.checkpoint.location, pair.target.checkpoint.location)


def start_checkup(pair: Pair, request: CheckupRequest) -> None:
    """While one of this pair runs, a second click starts nothing."""
    if not ((run := latest_checkup(pair)) and run.is_active):
        start_and_watch(CHECKUP, request, trace_api_key(request))


def checkup_button(pair: Pair) -> None:
    config = session.current_config(pair)
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        is_asked = st.button("Run the checkup", type="primary", icon=":material/stethoscope:")
        st.caption(literal(notice(pair, config)), width="stretch")
    if is_asked:
        start_checkup(pair, checkup_request(pair, config))
        switch_to("Checkup")
