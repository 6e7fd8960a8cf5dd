"""Start a benchmark, and watch it."""

import streamlit as st

from dflash_core.benchmark.kind import BENCHMARK
from dflash_lens.app import session
from dflash_lens.app.navigation import link_to
from dflash_lens.app.widgets.bench_form import bench_form, start_form
from dflash_lens.app.widgets.bench_results import results_panel
from dflash_lens.app.widgets.job_status import live_panel, run_to_show
from dflash_lens.app.widgets.text import showing_errors

st.title("Benchmark")
run = run_to_show(BENCHMARK)
with st.expander("New run", expanded=run is None, key=f"form_{run and run.id}"), showing_errors():
    start_form(BENCHMARK, *bench_form(session.current_pair()))
if run:
    live_panel(run, results_panel)
    link_to("Choose", "Next: set it against MTP, n-gram lookup and other drafters")
    link_to("Runs", "Or compare this run with others, or export it", run=str(run.id))
