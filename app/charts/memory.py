"""What each engine needs of memory, beside what it may use."""

from collections.abc import Sequence

import plotly.graph_objects as go

from dflash_core.plan.planner import Plan
from dflash_core.plan.setting import PART_LABELS
from dflash_lens.app.charts.style import DRAFTER, NEUTRAL, SERIES, TARGET, figure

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
    chart.add_scatter(
        y=names,
        x=[allocation.usable_bytes / 1e9 for _, allocation in known],
        name="May use",
        mode="markers",
        marker={"symbol": "line-ns", "size": 26, "line": {"width": 4, "color": LIMIT}},
        hovertemplate="%{x:,.1f} GB",
    )
    chart.update_layout(barmode="stack", legend_traceorder="normal").update_xaxes(showgrid=True)
    return chart.update_yaxes(autorange="reversed", showgrid=False, type="category")
