"""A monitor's figures over time, for each replica and pooled. Where nothing was read, a line has a gap."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache

import plotly.graph_objects as go

from dflash_core.monitoring.counts import Counts, pooled
from dflash_core.monitoring.history import View
from dflash_core.monitoring.records import MonitorFacts
from dflash_core.monitoring.results import FIGURES
from dflash_lens.app.charts.benchmark import shares_by_position
from dflash_lens.app.charts.style import TARGET, figure, line, with_legend, wrapped

ALERT_SHADE = "rgba(214, 40, 57, 0.12)"
POOLED, MOST_NAMED, MOST_SHADED = "All replicas", 6, 20


def monitor_charts(view: View, facts: MonitorFacts, since: float, until: float) -> dict[str, go.Figure]:
    """A figure that no engine here exposes has no chart."""
    lines = dict(view.replicas)
    if len(lines) > 1:
        by_time = defaultdict(list)
        for at, counts in (item for own in lines.values() for item in own.items()):
            by_time[at].append(counts)
        lines[POOLED] = {at: pooled(by_time[at]) for at in sorted(by_time)}
    spaced = {name: _with_gaps(own, view.width_s) for name, own in lines.items()}
    charts = {name: _over_time(spaced, name) for name in FIGURES}
    charts = {name: chart for name, chart in charts.items() if chart.data}
    shown = [each for each in facts.alerts if (each.cleared or until) >= since][-MOST_SHADED:]
    shade = {
        "type": "rect",
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "fillcolor": ALERT_SHADE,
        "line_width": 0,
        "layer": "below",
    }
    shapes = [shade | {"x0": _time(max(since, each.raised)), "x1": _time(each.cleared or until)} for each in shown]
    for name, chart in charts.items():
        chart.update_layout(shapes=shapes if name.startswith("acceptance") else [])
    shares = [(name, sum(own.values(), Counts()).by_position) for name, own in lines.items()]
    if shares := [each for each in shares if each[1]]:
        charts["by_position"] = shares_by_position(shares if len(shares) <= MOST_NAMED else shares[-1:])
    return charts


@lru_cache(4096)
def _time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S.%f")[:-4]


def _with_gaps(buckets: Mapping[float, Counts], width_s: float) -> dict[float, Counts]:
    """An empty bucket stands wherever readings are missing. A reading that was only late covers the time before it."""
    found: dict[float, Counts] = {}
    for at, counts in buckets.items():
        if found and at - (before := next(reversed(found))) > 0.5 * width_s + max(width_s, counts.seconds):
            found[before + width_s] = Counts()
        found[at] = counts
    return found


def _over_time(lines: Mapping[str, Mapping[float, Counts]], name: str) -> go.Figure:
    title, spec = FIGURES[name]
    chart, traces = figure(title, x="UTC"), []
    for series, (replica, buckets) in enumerate(lines.items()):
        values = [getattr(counts, name) for counts in buckets.values()]
        if any(value is not None for value in values):
            look = {"color": TARGET, "width": 3} if replica == POOLED else line(series) | {"width": 1.5}
            traces.append(
                {
                    "x": list(map(_time, buckets)),
                    "y": values,
                    "name": wrapped(replica),
                    "mode": "lines+markers",
                    "line": look,
                    "marker": {"size": 3},  # A point between two gaps has no line.
                    "showlegend": len(lines) <= MOST_NAMED or replica == POOLED,
                    "hovertemplate": f"%{{y:{spec}}}",
                }
            )
    chart.add_traces(traces).update_xaxes(type="date").update_yaxes(tickformat=".0%" if "%" in spec else None)
    return with_legend(chart) if len(lines) <= MOST_NAMED else chart.update_layout(showlegend=True)
