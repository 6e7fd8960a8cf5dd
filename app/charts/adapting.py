"""An adaptation's loss and held-out acceptance by step."""

from collections.abc import Sequence

import plotly.graph_objects as go

from dflash_core.adapting.verdict import Point
from dflash_lens.app.charts.style import DRAFTER, add_marks, add_series, estimates, figure, with_legend


def adapting_charts(points: Sequence[Point], saved_step: int | None) -> dict[str, go.Figure]:
    if not points:
        return {}
    losses = {each.step: each.loss for each in points if each.loss is not None}
    loss = figure("Training loss by step", x="Step")
    loss.add_scatter(x=list(losses), y=list(losses.values()), mode="lines", line_color=DRAFTER, name="Loss")
    length = figure("Held-out acceptance length by step", x="Step")
    own = {each.step: each.own.estimate for each in points if each.own}
    add_series(length, 0, "Your prompts", **estimates(own))
    if kept := {each.step: each.kept.estimate for each in points if each.kept}:
        add_series(length, 1, "Kept prompts", **estimates(kept))
    best = [(step, found.value) for step, found in own.items() if step == saved_step]
    add_marks(length, "Best", best, {"symbol": "star", "size": 15, "color": DRAFTER}, hoverinfo="skip")
    return {"loss": loss, "length": with_legend(length.update_layout(yaxis_rangemode="normal"))}
