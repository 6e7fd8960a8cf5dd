"""A report's bar chart, for a page."""

import plotly.graph_objects as go

from dflash_core.sharing.report import Chart
from dflash_lens.app.charts.style import DRAFTER, error_bars, figure


def bars(chart: Chart) -> go.Figure:
    return figure(chart.title).add_bar(
        x=[bar.label for bar in chart.bars],
        y=[bar.estimate.value for bar in chart.bars],
        error_y=error_bars(bar.estimate.margin for bar in chart.bars),
        hovertext=[bar.text for bar in chart.bars],
        hoverinfo="x+text",
        marker_color=DRAFTER,
    )
