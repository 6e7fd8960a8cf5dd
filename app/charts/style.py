"""Colours and layout. The drafter and the target keep one colour each, and colour is never the only signal."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import plotly.graph_objects as go

from dflash_core.stats.intervals import Estimate

DRAFTER = "#d9640d"
TARGET = "#2a7fd4"
NEUTRAL = "#8a8f98"
GRID = "rgba(138, 143, 152, 0.25)"
CLEAR = "rgba(0, 0, 0, 0)"
# For further ways of speculating. Blue stays the target's.
SERIES = (DRAFTER, "#1b9e77", "#b05cc6", "#c9a000", "#e0457b", "#8c6d4f", "#5fa800", "#5b6472")
SYMBOLS = ("circle", "diamond", "square", "triangle-up", "x", "star", "triangle-down")
DASHES = ("solid", "dash", "dashdot", "longdash", "longdashdot")
LEGEND_COLUMNS, LEGEND_LINE_PX = 56, 20
WITHHELD = "withheld"


def label(text: str) -> str:
    """Plotly reads tags and links in any label."""
    return escape(text, quote=False).replace("%{", "%\u200b{")


def wrapped(text: str, columns: int = LEGEND_COLUMNS) -> str:
    """A label in lines that leave room for the chart."""
    return "<br>".join(map(label, textwrap.wrap(text, columns)))


def line(series: int) -> dict[str, Any]:
    """When the colours come round again, they do so with another dash."""
    return {"color": SERIES[series % len(SERIES)], "dash": DASHES[series // len(SERIES) % len(DASHES)]}


def with_legend(chart: go.Figure) -> go.Figure:
    """A legend that needs more than one line makes the figure taller, not its plot smaller."""
    names = [trace.name for trace in chart.data]
    if len(names) > 3 or sum(map(len, names)) > LEGEND_COLUMNS - 6 * len(names):
        lines = sum(name.count("<br>") + 1 for name in names)
        chart.update_layout(height=chart.layout.height + LEGEND_LINE_PX * (lines - 1), legend_maxheight=1)
    return chart.update_layout(showlegend=True)


def marker(series: int) -> dict[str, Any]:
    """There are fewer symbols than colours, so no pair of them comes twice in 56 series."""
    return {"color": SERIES[series % len(SERIES)], "symbol": SYMBOLS[series % len(SYMBOLS)], "size": 7}


def error_bars(margins: Iterable[float | None], **style: Any) -> dict[str, Any]:
    """Plotly draws a null margin as an interval of zero width, and skips only what is not a number at all."""
    array = [WITHHELD if margin is None else margin for margin in margins]
    return {"array": array, "color": NEUTRAL, "visible": set(array) != {WITHHELD}} | style


def figure(title: str = "", x: str = "", y: str = "", height: int = 280) -> go.Figure:
    axis = {"gridcolor": GRID, "zerolinecolor": GRID, "automargin": True}
    layout = {
        "template": "none",
        "height": height,
        "title": {"text": title, "x": 0, "xref": "paper", "y": 0.97, "yanchor": "top", "font": {"size": 15}},
        "margin": {"l": 10, "r": 10, "t": 40 if title else 10, "b": 10},
        "paper_bgcolor": CLEAR,
        "plot_bgcolor": CLEAR,
        "xaxis": axis | {"title": {"text": x, "standoff": 6}, "showgrid": False},
        "yaxis": axis | {"title": {"text": y, "standoff": 6}, "rangemode": "tozero"},
        "legend": {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"},
    }
    return go.Figure(layout=layout)


def add_series(chart: go.Figure, series: int, name: str, **trace: Any) -> None:
    """A line with markers, in the look of that series."""
    chart.add_scatter(name=wrapped(name), mode="lines+markers", marker=marker(series), line=line(series), **trace)


def estimates(points: Mapping[Any, Estimate]) -> dict[str, Any]:
    """A trace's arguments for values with their intervals."""
    return {
        "x": list(points),
        "y": [each.value for each in points.values()],
        "error_y": error_bars((each.margin for each in points.values()), thickness=1),
        "hovertemplate": "%{y:,.2f}",
    }


def add_marks(
    chart: go.Figure, name: str, points: Sequence[tuple[Any, Any]], look: dict[str, Any], **trace: Any
) -> None:
    """Markers without a line. Nothing is added for no points."""
    if points:
        x, y = map(list, zip(*points, strict=True))
        chart.add_scatter(x=x, y=y, name=name, mode="markers", marker=look, **trace)
