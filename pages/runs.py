"""Every stored run: overlay them, see what differed, and export them."""

import json

import streamlit as st

from dflash_core.jobs import report
from dflash_core.jobs.benchmark import BENCHMARK
from dflash_core.jobs.results import Results
from dflash_core.store import library, runs
from dflash_lens.app.charts.overlay import overlay_charts
from dflash_lens.app.html_report import html_report
from dflash_lens.app.navigation import link_to
from dflash_lens.app.widgets.bench_results import results_panel, shared_results
from dflash_lens.app.widgets.components import chart
from dflash_lens.app.widgets.job_status import live_panel
from dflash_lens.app.widgets.text import caution, download, download_csv, text_table, when

MAX_OVERLAID = 8


def listed(run: runs.Run) -> dict[str, object]:
    figures = run.facts.get("figures", {})
    return {
        "Run": run.id,
        "Started": when(run.created),
        "Status": run.status.value,
        "Job": run.facts.get("engine", run.kind),
        "Acceptance length": figures.get("acceptance_length"),
        "Speed-up": figures.get("speedup"),
        "Tokens/s": figures.get("tokens_per_s"),
        "Drafter": names.get(run.drafter or "", run.drafter),
        "Target": names.get(run.target or "", run.target) or run.facts.get("served_model"),
    }


def overlay(compared: list[Results]) -> None:
    for results in compared:
        if results.run.status is not runs.Status.FINISHED:
            caution(f"Run {results.run.id} is partial: {results.run.status}. {results.run.error or ''}")
    figures = overlay_charts(compared)
    columns = [column for _ in range(0, len(figures), 2) for column in st.columns(2)]
    for place, figure in enumerate(figures):
        with columns[place]:
            chart(figure, f"overlay_{place}", [results.run.id for results in compared])
    st.subheader("What differed")
    if rows := report.differing_conditions(compared):
        text_table(rows)
    else:
        st.caption("Nothing that was recorded: these runs repeat each other.")


def exports(compared: list[Results]) -> None:
    name = "run-" + "-".join(str(results.run.id) for results in compared)
    with st.container(horizontal=True):
        download("JSON", lambda: json.dumps([report.as_json(r) for r in compared]), f"{name}.json", "application/json")
        download_csv(lambda: [row for r in compared for row in report.request_rows(r)], f"{name}.csv", "CSV")
        download("HTML report", lambda: html_report(compared), f"{name}.html", "text/html")
        with st.popover("Delete", icon=":material/delete:"):
            if st.button("Delete these runs for good", type="primary"):
                for results in compared:
                    runs.delete_run(results.run.id)
                st.rerun()


st.title("Runs")
stored = runs.recent_runs()
names = {entry.location: f"{entry.name} ({entry.location})" for entry in library.library() if entry.is_upload}
benchmarks = {run.id: run for run in stored if run.kind == BENCHMARK}
if stored:
    formats = {"Acceptance length": "%.2f", "Speed-up": "%.2f×", "Tokens/s": "%.1f"}
    columns = {name: st.column_config.NumberColumn(format=spec) for name, spec in formats.items()}
    st.dataframe(
        [listed(run) for run in stored],
        hide_index=True,
        column_config=columns,
        placeholder="–",
        height=min(283, 38 + 35 * len(stored)),
    )
if not benchmarks:
    st.info("No benchmark has been run yet. Runs from this dashboard and from the command line will be listed here.")
    link_to("Benchmark", "Go to Benchmark")
    st.stop()

chosen = st.multiselect(
    "Show one benchmark, or overlay several",
    benchmarks,
    list(benchmarks)[:1],
    lambda run_id: f"Run {run_id}",
    max_selections=MAX_OVERLAID,
)
if chosen:
    exports([shared_results(benchmarks[run_id]) for run_id in sorted(chosen)])
if len(chosen) == 1:
    live_panel(benchmarks[chosen[0]], results_panel)
elif chosen:
    overlay([shared_results(benchmarks[run_id]) for run_id in sorted(chosen)])
