"""What every job shows: its progress and Stop while it runs, and how it ended."""

from collections.abc import Callable

import streamlit as st

from dflash_core.errors import InputError
from dflash_core.jobs.launch import log_tail
from dflash_core.review.markdown import literal
from dflash_core.store import runs
from dflash_core.store.runs import Run, Status
from dflash_lens.app import session
from dflash_lens.app.widgets.text import caution, explained, problem, remark

POLL_S = 1.0


def run_to_show(kind: str) -> Run | None:
    """This tab's own run, or else the pair's latest, or else one that is going on."""
    chosen = session.selection()
    own = st.session_state.get(f"run_{kind}_{chosen.drafter}_{chosen.target}")
    try:
        run = runs.load_run(own) if own else runs.latest_run(kind, chosen.drafter, chosen.target)
    except InputError:
        run = None
    if run and (own or run.is_active):
        return run
    return next((active for active in runs.active_runs() if active.kind == kind and not (run and active.target)), run)


def watch(kind: str, run_id: int) -> None:
    chosen = session.selection()
    st.session_state[f"run_{kind}_{chosen.drafter}_{chosen.target}"] = run_id


def live_panel(run: Run, draw: Callable[[Run], None]) -> None:
    """Calls `draw` every second for as long as the run is active, without rerunning the rest of the page."""

    @st.fragment(run_every=POLL_S if run.is_active else None)
    def panel() -> None:
        with explained():
            now = runs.load_run(run.id)
            if run.is_active and not now.is_active:
                st.rerun()
            draw(now)

    panel()


def status_line(run: Run) -> None:
    with st.container():
        if run.is_active:
            with st.container(horizontal=True, vertical_alignment="center"):
                stage = "Stopping…" if run.stop_requested else run.progress.get("stage", "Starting the worker")
                st.progress(run.progress.get("fraction") or 0.0, literal(f"Run {run.id}. {stage}"))
                st.button("Stop", on_click=runs.request_stop, args=(run.id,), icon=":material/stop:")
        elif run.status is Status.FAILED:
            problem(f"Run {run.id} failed. {run.error}")
        elif run.status is not Status.FINISHED:
            caution(f"Run {run.id} was {run.status}. {run.error or ''} What it had recorded is kept.")
        for note in run.notes:
            remark(note)


def log_panel(run: Run) -> None:
    text = log_tail(run.id)
    with (
        st.expander("Log", expanded=bool(text) and run.status is Status.FAILED),
        st.container(height=260 if text else "content", border=False, autoscroll=True),
    ):
        st.code(text or "Nothing has been logged.", language=None, wrap_lines=True)
