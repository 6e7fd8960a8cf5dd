"""Charts of a calibration."""

from collections.abc import Mapping, Sequence

import plotly.graph_objects as go

from dflash_core.calibration.settings_found import Certainty, SettingResult
from dflash_core.stats.intervals import Estimate
from dflash_lens.app.charts.style import DRAFTER, NEUTRAL, add_series, estimates, figure

# Gaps run from a thousandth of a nat to several, so the colours crowd towards zero.
SCALE = [(0, DRAFTER), (0.01, "#ee9a55"), (0.05, "#f3c9a2"), (0.25, "#c9ccd1"), (1, NEUTRAL)]
WIDEST_GAP = 0.5


def slot_heatmap(
    gaps: Mapping[int, Sequence[float]], slots: int, layers: int, taps: Sequence[SettingResult]
) -> go.Figure:
    """For each slot of fc, how far each target layer is behind the best one. Slots not yet tried stay empty.

    It marks the layers in `taps`, with a question mark for a guess. Until there are any, it marks the best so far.
    """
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
    best |= {tap.slot or 0: tap.value for tap in taps}
    guessed = {tap.slot for tap in taps if tap.certainty is Certainty.UNDETERMINED}
    texts = [f"<b>{layer}{'?' if slot in guessed else ''}</b>" for slot, layer in best.items()]
    labels = {"mode": "text", "text": texts, "textfont": {"color": "white"}}
    chart.add_scatter(x=list(best.values()), y=list(best), hoverinfo="skip", showlegend=False, **labels)
    chart.update_xaxes(range=[-0.5, layers - 0.5], zeroline=False)
    return chart.update_yaxes(dtick=1, range=[-0.5, slots - 0.5], showgrid=False, zeroline=False)


def by_block_size(lengths: Mapping[int, Estimate]) -> go.Figure:
    chart = figure("Acceptance length by block size, on the searched prompts", x="Block size")
    add_series(chart, 0, "", **estimates({size: each.within(1) for size, each in lengths.items()}))
    return chart.update_xaxes(tickvals=list(lengths))
