"""Watch running servers: is their acceptance what it was?"""

from functools import partial

import streamlit as st

from dflash_core.errors import InputError
from dflash_core.jobs.launch import restart_job, start_job
from dflash_core.kinds import is_benchmark, load_results
from dflash_core.monitoring.kind import MONITOR, monitor_request, reference_of
from dflash_core.monitoring.prometheus import DASHBOARD_FILE, RULES_FILE, dashboard_text, rules_text
from dflash_core.monitoring.records import USUAL_INTERVAL_S, MonitorRequest
from dflash_core.monitoring.results import MonitorRun
from dflash_core.store import runs
from dflash_core.store.run_record import Run, Status
from dflash_lens.app.navigation import link_to
from dflash_lens.app.tab import remembered
from dflash_lens.app.widgets.actions import action_callback, notice
from dflash_lens.app.widgets.components import download
from dflash_lens.app.widgets.job_status import live_panel
from dflash_lens.app.widgets.monitor_results import monitor_panel
from dflash_lens.app.widgets.text import showing_errors

KEY = "monitor_api_key"


def form() -> None:
    why = "Each replica's own, with spaces or commas between them. Only /metrics is read."
    typed = st.text_input("Servers' URLs", placeholder="http://gpu-box:8000", help=why, **remembered("monitor_urls"))
    first, second, third = st.columns(3)
    interval = first.number_input(
        "Seconds between readings", 1, 3600, USUAL_INTERVAL_S, **remembered("monitor_interval")
    )
    titles = {run.id: run.title for run in runs.recent_runs() if is_benchmark(run) and run.status is Status.FINISHED}
    why = "It then also alerts below that run's acceptance length, and below its break-even for the present load."
    against = second.selectbox(
        "Against a benchmark",
        [None, *titles],
        0,
        lambda run_id: titles.get(run_id or 0, "None"),
        help=why,
        **remembered("monitor_against"),
    )
    why = "Only if /metrics asks for one. It is never stored, so after a restart stop the monitor, type it and go on."
    third.text_input("API key", type="password", help=why, key=KEY, persist_state="session")
    urls, stored = typed.replace(",", " ").split(), load_results(against) if against else None
    reference = reference_of(stored) if stored else None
    with st.container(horizontal=True):
        # Its key changes with each start, so the second click of a double click finds no button.
        key = f"start_after_{max(watched, default=0)}"
        is_asked = st.button("Start", key, type="primary", icon=":material/play_arrow:", disabled=not urls)
        download("Rules for Prometheus", partial(rules_text, reference), RULES_FILE, "application/yaml")
        download("Dashboard for Grafana", dashboard_text, DASHBOARD_FILE, "application/json")
    if is_asked:
        request = monitor_request(urls, stored, interval_s=interval, is_dashboards=True)
        require_unwatched(request)
        start_job(MONITOR, request, st.session_state[KEY])
        st.rerun()


def require_unwatched(request: MonitorRequest) -> None:
    for run in runs.active_runs():
        if run.kind == MONITOR.name and MonitorRun(run).request == request:
            raise InputError(f"{run.title} is watching these servers already.")


def go_on(run: Run) -> None:
    restart_job(MONITOR, run.id, MonitorRun(run).request, st.session_state.get(KEY, ""))


def title_of(run_id: int) -> str:
    return f"{watched[run_id].title}: {' '.join(MonitorRun(watched[run_id]).request.urls)[:80]}"


st.title("Monitor")
st.markdown("Watch running servers by their own counters, and be told when acceptance falls. No prompt is sent.")
watched = {run.id: run for run in reversed(runs.runs_of(MONITOR.name, None))}
with st.expander("Watch servers", expanded=not watched, key=f"form_{max(watched, default=0)}"), showing_errors():
    form()
if watched:
    shown = max(watched)
    if len(watched) > 1:
        shown = st.selectbox("Monitor", watched, 0, title_of, **remembered(f"monitor_shown_{shown}"))
    if not (run := watched[shown]).is_active:
        again = action_callback("monitor", partial(go_on, run))
        st.button("Go on", f"again_{run.id}", "With its whole history.", again, icon=":material/refresh:")
    notice("monitor")
    live_panel(run, monitor_panel)
    link_to("Runs", "Next: export or delete this run", run=str(run.id))
