"""What every job shows: its progress and Stop while it runs, and how it ended."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import streamlit as st

from dflash_core.errors import InputError
from dflash_core.jobs.kind import JobKind, Request
from dflash_core.jobs.launch import log_tail, start_job
from dflash_core.review.markdown import literal
from dflash_core.runs.stored import changes_since
from dflash_core.store import runs
from dflash_core.store.run_record import Run, Status
from dflash_lens.app import session
from dflash_lens.app.tab import this_tab
from dflash_lens.app.widgets.text import caution, problem, remark, showing_errors

POLL_S = 1.0


def run_to_show(kind: JobKind[Any, Any]) -> Run | None:
    """The run that this tab started; else the latest for this pair or for an attached server; else any active one."""
    if run := own_run(kind):
        return run
    chosen = session.selection()
    latest = (runs.latest_run(kind.name, chosen.drafter, chosen.target), runs.latest_run(kind.name, None, None))
    run = max(filter(None, latest), key=lambda run: (run.is_active, run.id), default=None)
    return run or next((active for active in runs.active_runs() if active.kind == kind.name), None)


def own_run(kind: JobKind[Any, Any]) -> Run | None:
    """The run of that kind that this tab started for this pair."""
    with suppress(InputError):
        return runs.load_run(this_tab().choices.get(_own_run_key(kind), 0))
    return None


def start_and_watch(kind: JobKind[Request, Any], request: Request, api_key: str = "") -> None:
    choices, key = this_tab().choices, _own_run_key(kind)
    choices[key] = start_job(kind, request, api_key).run_id


def start_button(kind: JobKind[Any, Any], is_ready: bool) -> bool:
    """Its key changes with each start, so the second click of a double click finds no button."""
    key = f"start_after_{this_tab().choices.get(_own_run_key(kind))}"
    return st.button("Start", key, type="primary", icon=":material/play_arrow:", disabled=not is_ready)


def _own_run_key(kind: JobKind[Any, Any]) -> str:
    chosen = session.selection()
    return f"run_{kind.name}_{chosen.drafter}_{chosen.target}"


def live_panel(run: Run, draw: Callable[[Run], None]) -> None:
    """Calls `draw` every second for as long as the run is active, without rerunning the rest of the page."""

    @st.fragment(run_every=POLL_S if run.is_active else None)
    def panel() -> None:
        with showing_errors():
            now = runs.load_run(run.id)
            if run.is_active and not now.is_active:
                st.rerun()
            draw(now)

    panel()


def status_line(run: Run) -> None:
    with st.container():
        if run.is_active:
            with st.container(horizontal=True, vertical_alignment="center"):
                stage = "Stopping…" if run.stop_requested else run.progress.stage or "Starting the worker"
                st.progress(run.progress.fraction or 0.0, literal(f"{run.title}. {stage}"))
                st.button("Stop", f"stop_{run.id}", on_click=runs.request_stop, args=(run.id,), icon=":material/stop:")
        elif run.status is Status.FAILED:
            problem(f"{run.title} failed. {run.error}")
        elif run.status is not Status.FINISHED:
            caution(f"{run.title} was {run.status}. {run.error or ''} What it had recorded is kept.")
        for change in [] if run.is_active else changes_since(run, session.listing_at):
            caution(change)
        for note in run.facts.notes:
            remark(note)


def log_panel(run: Run) -> None:
    text = log_tail(run.id)
    with (
        st.expander("Log", expanded=bool(text) and run.status is Status.FAILED),
        st.container(height=260 if text else "content", border=False, autoscroll=True),
    ):
        st.code(text or "Nothing has been logged.", language=None, wrap_lines=True)
