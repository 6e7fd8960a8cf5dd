"""Every stored run: name them, overlay them, see what differed, and export them."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from dflash_core.adapting.kind import ADAPTATION
from dflash_core.benchmark import report
from dflash_core.benchmark.kind import BENCHMARK
from dflash_core.benchmark.results import Results
from dflash_core.calibration.kind import CALIBRATION
from dflash_core.checkup.kind import CHECKUP
from dflash_core.errors import InputError
from dflash_core.formatting import join_truncated
from dflash_core.kinds import is_benchmark, job_kind
from dflash_core.monitoring.kind import MONITOR
from dflash_core.review.markdown import literal
from dflash_core.store import runs
from dflash_core.store.run_record import Run, Status
from dflash_core.training.kind import TRAINING
from dflash_core.weights.kind import WEIGHTS
from dflash_lens.app import session
from dflash_lens.app.charts.benchmark import overlay_charts
from dflash_lens.app.navigation import link_to
from dflash_lens.app.run_exports import EXPORTS
from dflash_lens.app.tab import remembered, set_widget, this_tab, write_address
from dflash_lens.app.widgets.actions import action_callback, destructive, notice
from dflash_lens.app.widgets.adapt_results import adapt_panel
from dflash_lens.app.widgets.bench_results import results_panel, shared_results
from dflash_lens.app.widgets.calibration_results import calibration_panel
from dflash_lens.app.widgets.checkup_results import checkup_panel
from dflash_lens.app.widgets.components import chart_grid, download
from dflash_lens.app.widgets.job_status import live_panel, status_line
from dflash_lens.app.widgets.monitor_results import monitor_panel
from dflash_lens.app.widgets.report_downloads import report_downloads
from dflash_lens.app.widgets.run_list import run_table
from dflash_lens.app.widgets.text import caution, remark, text_table
from dflash_lens.app.widgets.training_results import training_panel
from dflash_lens.app.widgets.weights_panel import weights_panel

PANELS: dict[str, Callable[..., None]] = {
    ADAPTATION.name: adapt_panel,
    CHECKUP.name: checkup_panel,
    MONITOR.name: monitor_panel,
    CALIBRATION.name: calibration_panel,
    TRAINING.name: training_panel,
    WEIGHTS.name: weights_panel,
}
MAX_OVERLAID = 8
PLACE, CHOSEN, HAS_CHOSEN = "runs", "shown_runs", "has_chosen_runs"


def json_panel(run: Run, key: str) -> None:
    """For a kind of job without a view of its own here."""
    status_line(run)
    st.json(job_kind(run.kind).as_json(run.id, details=False))


def overlay(compared: list[Results]) -> None:
    for results in compared:
        if results.run.status is not Status.FINISHED:
            caution(f"{results.run.title} is partial: {results.run.status}. {results.run.error or ''}")
        for verdict in results.verdicts:
            remark(f"{results.run.title}: {verdict}")
    figures = {f"overlay_{place}": figure for place, figure in enumerate(overlay_charts(compared))}
    chart_grid(figures, [results.run.id for results in compared])
    st.subheader("What differed")
    if rows := report.differing_conditions(compared):
        text_table(rows)
    else:
        st.caption("Nothing that was recorded: these runs repeat each other.")


def exports(shown: list[Run]) -> None:
    """The download buttons. Each reads the runs when it is clicked, because a run may still be going on."""
    for suffix, export in EXPORTS.items():
        if run_ids := [run.id for run in shown if export.kinds is None or run.kind in export.kinds]:
            name = "run-" + "-".join(map(str, run_ids))
            download(export.label, partial(export.make, run_ids), f"{name}.{suffix}", export.mime)


def naming(run: Run) -> None:
    key = f"run_name_{run.id}"
    with st.popover("Name", icon=":material/edit:"), st.form(f"form_{key}", border=False):
        st.text_input(f"A name for run {run.id}", run.name, runs.MAX_NAME_LENGTH, key)
        st.form_submit_button(
            "Save", on_click=action_callback(PLACE, lambda: runs.rename_run(run.id, st.session_state[key]))
        )


def deleting(shown: list[Run]) -> None:
    run_ids = [run.id for run in shown]
    question = f"Delete {', '.join(run.title for run in shown)} for good, with records and logs?"
    destructive("Delete", question, "Delete these runs for good", PLACE, lambda: runs.delete_runs(run_ids), run_ids)


def chosen_runs() -> list[Run]:
    """The runs that a link names; else the user's choice; else the newest at the time that the page was opened.

    A run that is created later never changes the choice.
    """
    tab = this_tab()
    before = tab.choices.get(CHOSEN, [])
    wanted = before
    if tab.is_arriving and tab.runs:
        wanted, tab.choices[HAS_CHOSEN] = [int(text) for text in tab.runs if text.isdecimal() and len(text) < 19], True
        if missing := [text for text in tab.runs if text not in map(str, stored)]:
            tab.notices[PLACE] = InputError(
                f"There is no run {join_truncated(missing)} here. It may have been deleted."
            )
    elif tab.is_arriving and not tab.choices.get(HAS_CHOSEN):
        wanted = list(stored)[:1]
    wanted = [run_id for run_id in dict.fromkeys(wanted) if run_id in stored][:MAX_OVERLAID]
    if wanted != before:
        set_widget(CHOSEN, wanted)
    tab.is_arriving = False
    run_ids = st.multiselect(
        "Show one run, or overlay several benchmarks",
        stored,
        format_func=lambda run_id: (
            run.title if (run := stored[run_id]).kind == BENCHMARK.name else f"{run.title}, {run.kind}"
        ),
        max_selections=MAX_OVERLAID,
        on_change=tab.choices.update,
        kwargs={HAS_CHOSEN: True},
        **remembered(CHOSEN),
    )
    tab.runs = list(map(str, run_ids))
    write_address()
    return [stored[run_id] for run_id in sorted(run_ids)]


st.title("Runs")
stored = {run.id: run for run in runs.recent_runs()}
if not stored:
    notice(PLACE)
    st.info("Nothing has been run yet. Runs from this dashboard and from the command line will be listed here.")
    link_to("Benchmark", "Go to Benchmark")
    st.stop()

run_table(list(stored.values()))
chosen = chosen_runs()
benchmarks = [run for run in chosen if is_benchmark(run)]
with st.container(horizontal=True, vertical_alignment="center"):
    exports(chosen)
    if len(chosen) == 1:
        report_downloads(chosen[0].id)
        naming(chosen[0])
    if chosen:
        deleting(chosen)
        st.caption("This page's address opens what is shown.")
notice(PLACE)
if len(benchmarks) == 1:
    live_panel(benchmarks[0], results_panel)
elif benchmarks:
    overlay([shared_results(run) for run in benchmarks])
for run in chosen:
    if run not in benchmarks:
        st.subheader(literal(f"{run.title}: {run.kind}" + (f" of {session.label(run.drafter)}" if run.drafter else "")))
        live_panel(run, partial(PANELS.get(run.kind, json_panel), key=f"_{run.id}"))
