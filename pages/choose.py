"""Set drafters, the target's MTP head and n-gram lookup side by side, and say which to ship."""

import streamlit as st

from dflash_core.choosing.kind import CHOICE
from dflash_core.store.runs import runs_of
from dflash_lens.app import session
from dflash_lens.app.navigation import link_to
from dflash_lens.app.widgets.bench_form import start_form
from dflash_lens.app.widgets.choice_form import choice_form
from dflash_lens.app.widgets.choice_results import choice_panel
from dflash_lens.app.widgets.job_status import live_panel, own_run
from dflash_lens.app.widgets.text import showing_errors

st.title("Choose")
st.markdown(
    "Which should you ship? Each way of drafting answers the same prompts, and is judged at its best draft length."
)
target = session.require_target()
run = own_run(CHOICE) or next(reversed(runs_of(CHOICE.name, target.checkpoint.location)), None)

with st.expander("New comparison", expanded=run is None, key=f"form_{run and run.id}"), showing_errors():
    start_form(CHOICE, choice_form(target, session.current_pair()))

if run:
    live_panel(run, choice_panel)
    link_to("Runs", "Next: all figures of this run, and its export", run=str(run.id))
