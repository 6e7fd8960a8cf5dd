"""Charts of a benchmark, live or finished."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import plotly.graph_objects as go

from dflash_core.benchmark.results import Results
from dflash_core.benchmark.series import Point, thinned
from dflash_core.benchmark.summary import Summary
from dflash_core.benchmark.weak_spots import Rejections
from dflash_core.hardware.gpus import Gpu
from dflash_core.hardware.telemetry import Sample
from dflash_core.stats.intervals import Estimate
from dflash_lens.app.charts import style
from dflash_lens.app.charts.style import DRAFTER, NEUTRAL, TARGET, add_series, estimates, figure, with_legend, wrapped

BAR_LABEL_COLUMNS = 36
MOST_CATEGORIES = 16
Named = Sequence[tuple[str, Summary]]
"""Each summary with the name that it goes by in a legend."""


def running(points: Mapping[str, list[Point]], plain: set[str], field: str, title: str) -> go.Figure:
    """One figure as it stood after each request. The series named in `plain` are baselines."""
    chart = figure(title, x="Requests so far")
    speculating = [name for name in points if name not in plain]
    baselines = [name for name in points if name in plain]
    for name, series in points.items():
        known = [point for point in series if getattr(point, field) is not None]
        place = (baselines if name in plain else speculating).index(name)
        look = style.marker(place)
        if name in plain:
            look |= {"color": TARGET, "symbol": f"{look['symbol']}-open"}
        if known:
            chart.add_scatter(
                x=[point.requests for point in known],
                y=[getattr(point, field) for point in known],
                name=wrapped(name),
                mode="lines+markers" if len(known) <= 50 else "lines",
                marker=look,
                line={"color": TARGET, "dash": "dot"} if name in plain else style.line(place),
                hovertemplate="%{y:,.2f} after %{x}",
            )
    if field != "tokens_per_s":
        chart.add_shape(
            type="line", xref="paper", x0=0, x1=1, y0=1, y1=1, line={"color": NEUTRAL, "dash": "dash", "width": 1}
        )
    longest = max((series[-1].requests for series in points.values()), default=0)
    return with_legend(chart).update_xaxes(dtick=1 if longest < 8 else None)


def by_position(summaries: Named) -> go.Figure:
    return shares_by_position([(name, summary.by_position) for name, summary in summaries if summary.by_position])


def shares_by_position(shown: Sequence[tuple[str, list[float]]]) -> go.Figure:
    chart = figure("Acceptance by draft position", x="Draft position")
    for series, (name, shares) in enumerate(shown):
        trace = {"x": list(range(1, len(shares) + 1)), "y": shares, "hovertemplate": "%{y:.1%}"}
        if len(shown) == 1:
            chart.add_bar(**trace, name=wrapped(name), marker_color=DRAFTER)
        else:
            add_series(chart, series, name, **trace)
    return with_legend(chart).update_yaxes(tickformat=".0%", range=[0, 1]).update_xaxes(dtick=1)


def with_intervals(summaries: Named, field: str, title: str) -> go.Figure:
    """A bar for each summary, with its 95% interval."""
    known: list[tuple[str, Summary, Estimate]] = [(n, s, e) for n, s in summaries if (e := getattr(s, field))]
    names = [f"{wrapped(name, BAR_LABEL_COLUMNS)}: <b>{estimate.value:,.2f}</b> " for name, _, estimate in known]
    chart = figure(title, height=110 + len(known) * (34 + 16 * max((n.count("<br>") for n in names), default=0)))
    values, margins = [e.value for _, _, e in known], [e.margin for _, _, e in known]
    chart.add_bar(
        y=names,
        x=values,
        error_x=style.error_bars(margins),
        orientation="h",
        marker_color=[TARGET if summary.variant.is_baseline else DRAFTER for _, summary, _ in known],
        hovertemplate="%{x:,.2f}<extra></extra>",
    )
    return chart.update_yaxes(autorange="reversed", showgrid=False, type="category").update_xaxes(showgrid=True)


def by_draft_length(summaries: Sequence[Summary], field: str, title: str) -> go.Figure:
    """A line for each contender."""
    chart = figure(title, x="Drafts a step")
    lines: dict[str, dict[int, Estimate]] = defaultdict(dict)
    for summary in summaries:
        if summary.variant.drafts and (estimate := getattr(summary, field)):
            lines[summary.variant.contender][summary.variant.drafts] = estimate
    for series, (name, points) in enumerate(lines.items()):
        add_series(chart, series, name, **estimates(dict(sorted(points.items()))))
    return with_legend(chart).update_xaxes(dtick=1)


def speed_against_latency(summaries: Sequence[Summary]) -> go.Figure:
    """A line for each setting, through its loads. Higher and further left is better."""
    chart = figure(
        "Tokens/s against time per token",
        x="Milliseconds a token, for the median request",
        y="Tokens/s of all",
        height=340,
    )
    lines: dict[str, dict[int, tuple[float, float]]] = defaultdict(dict)
    for each in summaries:
        if each.tokens_per_s and each.per_token:
            name = each.variant.model_copy(update={"concurrency": 1}).label
            lines[name][each.variant.concurrency] = (1000 * each.per_token.p50_s, each.tokens_per_s.value)
    for series, (name, points) in enumerate(lines.items()):
        x, y = zip(*(points[load] for load in sorted(points)), strict=True)
        hover = "%{customdata} at once: %{y:,.1f} tokens/s, %{x:,.1f} ms"
        add_series(chart, series, name, x=x, y=y, customdata=sorted(points), hovertemplate=hover)
    return with_legend(chart)


def by_category(lengths: Mapping[str, Mapping[str, Estimate | None]]) -> go.Figure:
    chart = figure("Acceptance length by category")
    for series, (name, categories) in enumerate(lengths.items()):
        known = {
            style.label(category): length for category, length in list(categories.items())[:MOST_CATEGORIES] if length
        }
        if known:
            chart.add_bar(**estimates(known), name=wrapped(name), marker_color=style.line(series)["color"])
    return with_legend(chart).update_xaxes(type="category")


def by_context(lengths: Mapping[str, Mapping[int, float]]) -> go.Figure:
    chart = figure("Acceptance length by context", x="Tokens of context, up to")
    for series, (name, bins) in enumerate(lengths.items()):
        add_series(chart, series, name, x=list(bins), y=list(bins.values()))
    ends = sorted({end for bins in lengths.values() for end in bins})
    return with_legend(chart).update_xaxes(type="log", tickvals=ends)


def context_curves(results: Results) -> dict[str, go.Figure]:
    """For a run that was given context lengths: each figure that it measured, by its field's name."""
    charts = {}
    for field in ("acceptance_length", "speedup"):
        chart = figure(f"{TITLES[field]}, by context", x="Tokens in the prompt", height=320)
        for series, (variant, curve) in enumerate(results.context_curves.items()):
            if points := {each.prompt_tokens: found for each in curve if (found := getattr(each.summary, field))}:
                add_series(chart, series, variant.label, **estimates(points))
        if chart.data:
            charts[field] = _with_context_marks(chart, results.request.context_lengths, results.window)
    return charts


def _with_context_marks(chart: go.Figure, lengths: Sequence[int], window: int | None) -> go.Figure:
    """The level of plain decoding, and the window unless that lies far from the lengths."""
    dashed = {"color": NEUTRAL, "dash": "dash", "width": 1}
    chart.add_shape(type="line", xref="paper", x0=0, x1=1, y0=1, y1=1, line=dashed)
    ends = [min(lengths), max(lengths)]
    if window and ends[0] / 8 <= window <= ends[1] * 8:
        ends = [min(ends[0], window), max(ends[1], window)]
        chart.add_shape(type="line", yref="paper", x0=window, x1=window, y0=0, y1=1, line=dashed | {"dash": "dot"})
        place = {"x": math.log10(window), "y": 0, "yref": "paper", "xanchor": "left", "yanchor": "bottom"}
        chart.add_annotation(text=f"Window: {window:,}", showarrow=False, **place)
    shown = [math.log10(ends[0] / 1.3), math.log10(ends[1] * 1.5)]
    return with_legend(chart).update_xaxes(type="log", tickvals=list(lengths), tickformat=",", range=shown)


def rejections(groups: Mapping[Any, Rejections], title: str) -> go.Figure:
    chart = figure(title, height=240).add_bar(
        x=list(map(str, groups)),
        y=[each.share for each in groups.values()],
        customdata=[[each.rejected, each.judged] for each in groups.values()],
        marker_color=DRAFTER,
        hovertemplate="%{customdata[0]:,} of %{customdata[1]:,} drafts<extra></extra>",
    )
    return chart.update_xaxes(type="category").update_yaxes(tickformat=".0%")


GPU_READINGS: dict[str, Callable[[Gpu], float | None]] = {
    "GPU utilisation, %": lambda gpu: gpu.utilisation_percent,
    "GPU memory, GB": lambda gpu: None if gpu.memory_used_bytes is None else gpu.memory_used_bytes / 1e9,
    "GPU power, W": lambda gpu: gpu.power_w,
    "GPU temperature, °C": lambda gpu: gpu.temperature_c,
}


def telemetry(samples: Sequence[Sample]) -> list[go.Figure]:
    """A chart for each reading that some GPU gives; without GPUs, CPU and memory."""
    samples = thinned(samples)
    readings: dict[str, dict[str, list[float | None]]] = {}
    for title, read in GPU_READINGS.items():
        for gpu in samples[-1].gpus:
            values = [next((read(g) for g in sample.gpus if g.uuid == gpu.uuid), None) for sample in samples]
            if any(value is not None for value in values):
                readings.setdefault(title, {})[f"GPU {gpu.index}"] = values
    if not samples[-1].gpus:
        readings["CPU, %"] = {"CPU": [sample.cpu_percent for sample in samples]}
        readings["Memory in use, GB"] = {"Memory": [sample.memory_used_bytes / 1e9 for sample in samples]}
    charts = []
    for title, lines in readings.items():
        charts.append(figure(title, x="Seconds", height=200))
        for series, (name, values) in enumerate(lines.items()):
            charts[-1].add_scatter(
                x=[s.at_s for s in samples], y=values, name=name, mode="lines", line=style.line(series + 1)
            )
    return charts


TITLES = {"acceptance_length": "Acceptance length", "speedup": "Speed-up, ×", "tokens_per_s": "Tokens/s"}


def overlay_charts(compared: list[Results]) -> list[go.Figure]:
    named = [
        (f"{results.run.title}, {results.engine.label}: {summary.variant.label}", summary)
        for results in compared
        for summary in results.summaries
    ]
    charts = [
        with_intervals(named, field, title)
        for field, title in TITLES.items()
        if any(getattr(s, field) for _, s in named)
    ]
    charts += [chart for results in compared for chart in context_curves(results).values()]
    return charts + ([by_position(named)] if any(summary.by_position for _, summary in named) else [])
