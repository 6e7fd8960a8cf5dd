"""What each engine needs of memory, beside what it may use."""

from collections.abc import Sequence

import plotly.graph_objects as go

from dflash_core.hardware.plan.planner import Plan
from dflash_core.hardware.plan.setting import PART_LABELS
from dflash_lens.app.charts.style import DRAFTER, NEUTRAL, SERIES, TARGET, add_marks, figure

COLOURS = (TARGET, DRAFTER, SERIES[1], SERIES[2], NEUTRAL)
PATTERNS = ("", "", "/", ".", "")
LIMIT = "#d62839"


def needs(plans: Sequence[Plan]) -> go.Figure:
    known = [(plan.engine.label, plan.allocation) for plan in plans if plan.allocation and plan.parts]
    chart, names = figure(x="GB, over all cards", height=130 + 40 * len(known)), [name for name, _ in known]
    for (part, title), colour, pattern in zip(PART_LABELS.items(), COLOURS, PATTERNS, strict=True):
        chart.add_bar(
            y=names,
            x=[allocation.parts[part] / 1e9 for _, allocation in known],
            name=title,
            orientation="h",
            marker={"color": colour, "pattern": {"shape": pattern, "fillmode": "overlay"}},
            hovertemplate="%{x:,.1f} GB",
        )
    limits = [(allocation.usable_bytes / 1e9, name) for name, allocation in known]
    look = {"symbol": "line-ns", "size": 26, "line": {"width": 4, "color": LIMIT}}
    add_marks(chart, "May use", limits, look, hovertemplate="%{x:,.1f} GB")
    chart.update_layout(barmode="stack", legend_traceorder="normal").update_xaxes(showgrid=True)
    return chart.update_yaxes(autorange="reversed", showgrid=False, type="category")
