"""A training run on one screen: its verdict, its curves, the command for its best step, and its checkpoints."""

import threading
from functools import lru_cache

import streamlit as st
from cachetools import LRUCache

from dflash_core.formatting import plural
from dflash_core.review.markdown import literal
from dflash_core.store.run_record import Run
from dflash_core.training.results import TrainingRun, load_training, step_remarks, step_rows
from dflash_core.training.serving import serving_of
from dflash_lens.app import session
from dflash_lens.app.charts.training import training_charts
from dflash_lens.app.widgets.commands import command_line, explain_placeholders
from dflash_lens.app.widgets.components import chart_grid
from dflash_lens.app.widgets.job_status import log_panel, status_line
from dflash_lens.app.widgets.text import caption, caution, remark

KEPT_RUNS = 8
MOST_REMARKS = 20

_loaded: LRUCache[tuple[int, float], TrainingRun] = LRUCache(KEPT_RUNS)
_loading = threading.Lock()


def training_panel(run: Run, key: str = "") -> None:
    with _loading:
        stored = _loaded[run.id, run.created] = load_training(run.id, _loaded.get((run.id, run.created)))
    curve, (figures, rows) = stored.curve, _drawn(stored)
    status_line(run)
    with st.container():
        health, *others = stored.verdict
        if curve.health[0]:
            st.success(literal(health), icon=":material/check_circle:")
        else:
            (remark if curve.health[0] is None else caution)(health)
        st.markdown("  \n".join(map(literal, others)))
    with st.container():
        chart_grid({f"training_{name}{key}": figure for name, figure in figures.items()}, run.id)
        if figures:
            where = ", ".join(filter(None, (stored.facts.dtype, stored.facts.hardware)))
            work = f"{plural(len(curve.categories), 'prompt')} at {plural(stored.facts.drafts or 0, 'draft')}"
            caption(
                f"{run.title}: replay of {work}, which knows nothing of speed. By step, a bar is the 95% interval "
                f"of the gap to the best, paired by prompt. {where}"
            )
    with st.container():
        _serving(stored, key)
    with st.container():
        if rows:
            st.subheader("Checkpoints")
            st.dataframe(rows, hide_index=True, height=min(388, 38 + 35 * len(rows)))
        for text in step_remarks(curve)[:MOST_REMARKS]:
            st.text(text)
        for reason, apart in stored.set_apart.items():
            with st.expander(f"Kept apart: {reason}"):
                st.dataframe(step_rows(apart), hide_index=True)
    log_panel(run)


def _serving(stored: TrainingRun, key: str) -> None:
    serving, best = serving_of(stored, session.listing_at), stored.curve.best
    if not (best and serving.commands):
        if stored.curve.scored:
            caution(f"Nothing to serve. {serving.why_not}")
        return
    st.subheader(literal(f"Serve {best.row.title}"))
    if not stored.request.keep_best:
        st.caption("A trainer that rotates its checkpoints will delete this one. **Follow a run** can keep a copy.")
    explain_placeholders(serving.commands)
    for place, command in enumerate(serving.commands):
        command_line(command, f"best_{place}{key}")


@lru_cache(KEPT_RUNS)
def _drawn(stored: TrainingRun) -> tuple[dict[str, str], list[dict[str, str]]]:
    """Made again only when a checkpoint's row changes."""
    return {key: figure.to_json() for key, figure in training_charts(stored.curve).items()}, step_rows(stored.curve)
