"""A monitor on one screen: its alerts, its charts, its replicas and what has happened to them."""

import threading

import streamlit as st
from cachetools import LRUCache, cached

from dflash_core.formatting import format_time
from dflash_core.monitoring.results import MonitorRun, alert_text
from dflash_core.review.markdown import literal
from dflash_core.store.run_record import Run
from dflash_lens.app.charts.monitoring import monitor_charts
from dflash_lens.app.navigation import link_to
from dflash_lens.app.tab import pick_one
from dflash_lens.app.widgets.components import chart_grid
from dflash_lens.app.widgets.job_status import log_panel, status_line
from dflash_lens.app.widgets.text import caption, problem, remark, text_table

SPANS_S = {"Hour": 3600, "Day": 86_400, "Week": 7 * 86_400, "All": float("inf")}
MOST_SHOWN_ALERTS = 5


def monitor_panel(run: Run, key: str = "") -> None:
    stored = MonitorRun(run)
    status_line(run)
    with st.container():
        for alert in stored.open_alerts[-MOST_SHOWN_ALERTS:]:
            problem(alert_text(alert))
        if stored.open_alerts:
            with st.container(horizontal=True):
                for title, label in (
                    ("Calibrate", "Calibrate"),
                    ("Adapt", "Adapt"),
                    ("Choose", "Choose a draft length"),
                ):
                    link_to(title, label)
        if stored.open_alerts or stored.overall.acceptance_length is None:
            remark(stored.verdict)
        else:
            st.success(literal(stored.verdict), icon=":material/check_circle:")
    span = pick_one("The last", list(SPANS_S), "All", f"monitor_span{key}")
    with st.container():
        figures = _drawn(stored, SPANS_S[span])
        chart_grid({f"monitor_{name}{key}": figure for name, figure in figures.items()}, (run.id, span))
    with st.container():
        text_table(stored.rows)
        caption(" ".join(["The table is of the whole time.", *stored.remarks]))
    happened = [(each.at, f"{format_time(each.at)}: {each.text}") for each in stored.facts.events]
    happened += [(each.raised, alert_text(each)) for each in stored.facts.alerts]
    with st.expander("What has happened"):
        st.text("\n".join(text for _, text in sorted(happened, reverse=True)) or "Nothing yet.")
    log_panel(run)


def _version(stored: MonitorRun, span_s: float) -> tuple[object, ...]:
    return stored.run.id, stored.run.created, stored.run.facts_json, stored.history.latest(), stored.overall, span_s


@cached(LRUCache(8), _version, threading.Lock())
def _drawn(stored: MonitorRun, span_s: float) -> dict[str, str]:
    """Made again only after a new reading."""
    until = stored.history.latest() or stored.run.created
    since = max(stored.run.created, until - span_s)
    charts = monitor_charts(stored.history.view(since, until), stored.facts, since, until)
    return {name: chart.to_json() for name, chart in charts.items()}
