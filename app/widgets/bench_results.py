"""A benchmark's figures, charts and text, live or finished."""

import threading
import time
from functools import lru_cache

import plotly.graph_objects as go
import streamlit as st
from cachetools import LRUCache

from dflash_core.benchmark import report
from dflash_core.benchmark.results import Results
from dflash_core.benchmark.series import by_context_length, running_figures
from dflash_core.benchmark.summary import by_variant
from dflash_core.kinds import load_results
from dflash_core.runs.tables import NOT_MEASURED
from dflash_core.stats.intervals import Estimate
from dflash_core.store.run_record import Run
from dflash_lens.app.charts import benchmark as charts
from dflash_lens.app.widgets.commands import command_line
from dflash_lens.app.widgets.components import chart_grid
from dflash_lens.app.widgets.job_status import log_panel, status_line
from dflash_lens.app.widgets.replays import offer_diagnosis
from dflash_lens.app.widgets.text import caption, caution, remark, text_table
from dflash_lens.app.widgets.weak_spots import answer_panel, weak_spots_panel

FRESH_S = 0.7
KEPT_RUNS = 8
METRICS = {
    "speedup": ("Speed-up", ".2f", "×", "Tokens/s over plain decoding's, on the prompts that both have finished."),
    "acceptance_length": ("Acceptance length", ".2f", "", "Tokens a verify step: 1 + accepted drafts / steps."),
    "acceptance_rate": ("Acceptance rate", ".1%", "", "Accepted drafts / drafted."),
    "tokens_per_s": ("Tokens/s", ",.1f", "", "New tokens a second under a steady load, prefill included."),
}
RUNNING = {
    "tokens_per_s": "Tokens/s",
    "speedup": "Speed-up over plain decoding, ×",
    "acceptance_length": "Acceptance length",
}

_loaded: LRUCache[tuple[int, float], tuple[float, Results]] = LRUCache(KEPT_RUNS)
_loading = threading.Lock()


def shared_results(run: Run) -> Results:
    """Every tab that watches a run shares one reading of it, and so its summaries and charts too."""
    key = (run.id, run.created)
    with _loading:
        loaded_at, results = _loaded.get(key, (0.0, None))
        is_stale = run.is_active and time.monotonic() - loaded_at > FRESH_S
        if results is None or is_stale or (results.run.status, results.run.name) != (run.status, run.name):
            loaded_at, results = time.monotonic(), load_results(run.id, results)
        _loaded[key] = (loaded_at, results)
    return results


def results_panel(run: Run) -> None:
    results = shared_results(run)
    status_line(run)
    with st.container():
        _metrics(results, run.title)
    with st.container():
        for text in results.failure_notes:
            caution(text)
        for text in [] if run.is_active else [*results.verdicts, *results.advice]:
            remark(text)
        offer_diagnosis(results)
    with st.container():
        if not run.is_active:
            weak_spots_panel(results)
    with st.container():
        answer_panel(results)
    with st.container():
        chart_grid({f"chart_{key}": figure for key, figure in _charts(results).items()}, run.id)
        if results.request.urls:
            st.caption("There is no telemetry for a server that was attached by URL.")
        elif results.samples and not results.samples[-1].gpus:
            st.caption("This run has no GPU that NVML reports, so CPU and memory are shown.")
    with st.container():
        if not run.is_active:
            _details(results)
    log_panel(run)


def _metrics(results: Results, title: str) -> None:
    main = results.best
    if main is None:
        return
    for column, (field, (name, spec, unit, meaning)) in zip(st.columns(4), METRICS.items(), strict=True):
        estimate: Estimate | None = getattr(main, field)
        margin = None
        if estimate and estimate.margin is not None:
            margin = f"± {estimate.margin:{spec}}"
        value = f"{estimate.value:{spec}}{unit}" if estimate else NOT_MEASURED
        column.metric(name, value, margin, "off", help=meaning, border=True, delta_arrow="off", height="stretch")
    same = {True: " Its output is identical to plain decoding's.", False: "", None: ""}[main.identical_outputs]
    facts = results.facts
    step = facts.decoding_step and f"step: {facts.decoding_step}"
    where = ", ".join(filter(None, (facts.engine_version, facts.dtype, facts.hardware, step)))
    count = sum(not summary.variant.is_baseline for summary in results.summaries)
    which = main.variant.label + (f", the best of {count}" if count > 1 else "")
    caption(f"{title}, {which}.{same} {results.prompt_mode_text} ± is a 95% interval over prompts. {where}")


@lru_cache(KEPT_RUNS)
def _charts(results: Results) -> dict[str, str]:
    figures: dict[str, go.Figure] = {f"curve_{name}": each for name, each in charts.context_curves(results).items()}
    summaries = [(summary.variant.label, summary) for summary in results.summaries]
    series = running_figures([*results.records, *filter(None, [results.in_flight])])
    points = {variant.label: series[variant] for variant in sorted(series, key=lambda variant: variant.is_baseline)}
    plain = {variant.label for variant in series if variant.is_baseline}
    if sum(not summary.variant.is_baseline for _, summary in summaries) > 1:
        for field, title in (("speedup", "Speed-up, ×"), ("acceptance_length", "Acceptance length")):
            if any(getattr(summary, field) for _, summary in summaries):
                figures[f"sweep_{field}"] = charts.with_intervals(summaries, field, title)
    for field, title in RUNNING.items():
        if any(getattr(point, field) for line in points.values() for point in line):
            figures[field] = charts.running(points, plain, field, f"{title}, so far")
    if any(summary.by_position for _, summary in summaries):
        figures["by_position"] = charts.by_position(summaries)
    contexts = {
        v.label: bins for v, own in by_variant(results.records).items() if len(bins := by_context_length(own)) > 2
    }
    if contexts and not results.request.context_lengths:
        figures["by_context"] = charts.by_context(contexts)
    if results.samples:
        figures |= {f"telemetry_{i}": figure for i, figure in enumerate(charts.telemetry(results.samples))}
    return {key: figure.to_json() for key, figure in figures.items()}


def _details(results: Results) -> None:
    if rows := report.summary_rows(results.summaries):
        st.subheader("All figures")
        text_table(rows)
    text_table(report.context_rows(results))
    if rows := report.category_rows(results):
        with st.expander("By category"):
            text_table(rows[:200])
    with st.expander("Conditions, and the command that repeats it"):
        command_line(results.command, f"repeat_{results.run.id}")
        text_table(report.condition_rows(results))
