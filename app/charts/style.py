"""Colours and layout. The drafter and the target keep one colour each, and colour is never the only signal."""

from html import escape
from typing import Any

import plotly.graph_objects as go

DRAFTER = "#d9640d"
TARGET = "#2a7fd4"
NEUTRAL = "#8a8f98"
GRID = "rgba(138, 143, 152, 0.25)"
CLEAR = "rgba(0, 0, 0, 0)"
# For further ways of speculating. Blue stays the target's.
SERIES = (DRAFTER, "#1b9e77", "#b05cc6", "#c9a000", "#e0457b", "#8c6d4f", "#5fa800")
SYMBOLS = ("circle", "diamond", "square", "triangle-up", "x", "star", "triangle-down")


def label(text: str) -> str:
    """Plotly reads tags and links in any label."""
    return escape(text, quote=False).replace("%{", "%\u200b{")


def marker(series: int) -> dict[str, Any]:
    return {"color": SERIES[series % len(SERIES)], "symbol": SYMBOLS[series % len(SYMBOLS)], "size": 7}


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
