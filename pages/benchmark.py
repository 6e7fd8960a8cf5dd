"""Start a benchmark, and watch it."""

import streamlit as st

from dflash_core.engines.registry import benchmark_engine
from dflash_core.jobs.kinds.benchmark import BENCHMARK
from dflash_lens.app import session
from dflash_lens.app.navigation import link_to
from dflash_lens.app.widgets.bench_form import IncompleteError, bench_form
from dflash_lens.app.widgets.bench_results import results_panel
from dflash_lens.app.widgets.job_form import warn_if_busy
from dflash_lens.app.widgets.job_status import live_panel, run_to_show, start_and_watch, start_button
from dflash_lens.app.widgets.memory_plan import checked_for_memory
from dflash_lens.app.widgets.text import caution, remark, showing_errors

st.title("Benchmark")
run = run_to_show(BENCHMARK)
with st.expander("New run", expanded=run is None, key=f"form_{run and run.id}"), showing_errors():
    try:
        request, api_key = bench_form(session.current_pair())
    except IncompleteError as missing:
        remark(str(missing))
    else:
        if warning := benchmark_engine(request.engine).restart_warning(request):
            caution(warning)
        if not request.urls:
            warn_if_busy(request.gpus)
        checked = request if request.urls else checked_for_memory(BENCHMARK, request)
        if start_button(BENCHMARK, is_ready=bool(checked)) and checked:
            start_and_watch(BENCHMARK, checked, api_key)
            st.rerun()
if run:
    live_panel(run, results_panel)
    link_to("Runs", "Next: compare this run with others, or export it", run=str(run.id))
