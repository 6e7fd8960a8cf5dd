"""Charts of a calibration."""

from collections.abc import Mapping, Sequence

import plotly.graph_objects as go

from dflash_core.intervals import Estimate
from dflash_lens.app.charts.style import DRAFTER, NEUTRAL, figure

# Gaps run from a thousandth of a nat to several, so the colours crowd towards zero.
SCALE = [(0, DRAFTER), (0.01, "#ee9a55"), (0.05, "#f3c9a2"), (0.25, "#c9ccd1"), (1, NEUTRAL)]
WIDEST_GAP = 0.5


def slot_heatmap(gaps: Mapping[int, Sequence[float]], slots: int, layers: int) -> go.Figure:
    """For each slot of fc, how far each target layer is behind the best one. Slots not yet tried stay empty."""
    rows: list[Sequence[float | None]] = [gaps.get(slot, [None] * layers) for slot in range(slots)]
    chart = figure("Which layer does each slot read?", x="Target layer", y="Slot of fc", height=170 + 36 * slots)
    chart.add_heatmap(
        z=rows,
        zmin=0,
        zmax=WIDEST_GAP,
        colorscale=SCALE,
        colorbar={"title": {"text": "Nats behind", "side": "right"}, "thickness": 12},
        xgap=2,
        ygap=2,
        hoverongaps=False,
        hovertemplate="slot %{y}, layer %{x}: %{z:.4f} nats behind the best<extra></extra>",
    )
    best = {slot: list(row).index(min(row)) for slot, row in gaps.items()}
    labels = {"mode": "text", "text": [f"<b>{layer}</b>" for layer in best.values()], "textfont": {"color": "white"}}
    chart.add_scatter(x=list(best.values()), y=list(best), hoverinfo="skip", showlegend=False, **labels)
    chart.update_xaxes(range=[-0.5, layers - 0.5], zeroline=False)
    return chart.update_yaxes(dtick=1, range=[-0.5, slots - 0.5], showgrid=False, zeroline=False)


def by_block_size(lengths: Mapping[int, Estimate]) -> go.Figure:
    chart = figure("Acceptance length by block size, on the searched prompts", x="Block size")
    chart.add_scatter(
        x=list(lengths),
        y=[estimate.value for estimate in lengths.values()],
        error_y={"array": [estimate.within(1).margin for estimate in lengths.values()], "color": NEUTRAL},
        mode="lines+markers",
        marker_color=DRAFTER,
        hovertemplate="%{y:.2f} at %{x}<extra></extra>",
    )
    return chart.update_xaxes(tickvals=list(lengths))
