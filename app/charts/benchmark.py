"""Charts of a benchmark, live or finished."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import plotly.graph_objects as go

from dflash_core.intervals import Estimate
from dflash_core.measure.gpus import Gpu
from dflash_core.measure.series import Point, thinned
from dflash_core.measure.summary import Summary
from dflash_core.measure.telemetry import Sample
from dflash_core.measure.weak_spots import Rejections
from dflash_lens.app.charts.style import DRAFTER, NEUTRAL, TARGET, figure, label, line, marker, with_legend, wrapped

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
        style = marker(place)
        if name in plain:
            style |= {"color": TARGET, "symbol": f"{style['symbol']}-open"}
        if known:
            chart.add_scatter(
                x=[point.requests for point in known],
                y=[getattr(point, field) for point in known],
                name=wrapped(name),
                mode="lines+markers" if len(known) <= 50 else "lines",
                marker=style,
                line={"color": TARGET, "dash": "dot"} if name in plain else line(place),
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
        trace = {"x": list(range(1, len(shares) + 1)), "y": shares, "name": wrapped(name), "hovertemplate": "%{y:.1%}"}
        if len(shown) == 1:
            chart.add_bar(**trace, marker_color=DRAFTER)
        else:
            chart.add_scatter(**trace, mode="lines+markers", marker=marker(series), line=line(series))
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
        error_x={"array": margins, "color": NEUTRAL},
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
        trace = {"mode": "lines+markers", "marker": marker(series), "line": line(series)}
        chart.add_scatter(**estimates(dict(sorted(points.items()))), name=wrapped(name), **trace)
    return with_legend(chart).update_xaxes(dtick=1)


def by_category(lengths: Mapping[str, Mapping[str, Estimate | None]]) -> go.Figure:
    chart = figure("Acceptance length by category")
    for series, (name, categories) in enumerate(lengths.items()):
        known = {label(category): length for category, length in list(categories.items())[:MOST_CATEGORIES] if length}
        if known:
            chart.add_bar(**estimates(known), name=wrapped(name), marker_color=line(series)["color"])
    return with_legend(chart).update_xaxes(type="category")


def estimates(points: Mapping[Any, Estimate]) -> dict[str, Any]:
    """A trace's arguments for values with their intervals."""
    return {
        "x": list(points),
        "y": [each.value for each in points.values()],
        "error_y": {"array": [each.margin for each in points.values()], "color": NEUTRAL, "thickness": 1},
        "hovertemplate": "%{y:,.2f}",
    }


def by_context(lengths: Mapping[str, Mapping[int, float]]) -> go.Figure:
    chart = figure("Acceptance length by context", x="Tokens of context, up to")
    for series, (name, bins) in enumerate(lengths.items()):
        chart.add_scatter(
            x=list(bins),
            y=list(bins.values()),
            name=wrapped(name),
            mode="lines+markers",
            marker=marker(series),
            line=line(series),
        )
    ends = sorted({end for bins in lengths.values() for end in bins})
    return with_legend(chart).update_xaxes(type="log", tickvals=ends)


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
                x=[s.at_s for s in samples], y=values, name=name, mode="lines", line=line(series + 1)
            )
    return charts
