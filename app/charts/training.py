"""A training run's figures by step."""

from collections.abc import Callable

import plotly.graph_objects as go

from dflash_core.intervals import Estimate
from dflash_core.measure.training import (
    TrainingCurve,
    category_lengths_of,
    length_gap,
    length_of,
    likelihood_gap,
    likelihood_of,
)
from dflash_core.workload.training import Score, StepStatus
from dflash_lens.app.charts.benchmark import by_category, shares_by_position
from dflash_lens.app.charts.style import DRAFTER, NEUTRAL, figure, label, line, with_legend

PASSED_OVER = {StepStatus.BROKEN: ("x", "#c00000"), StepStatus.INCOMPLETE: ("circle-open", NEUTRAL)}
MOST_ERROR_BARS = 40


def by_step(
    curve: TrainingCurve,
    title: str,
    value: Callable[[Score], Estimate | None],
    gap: Callable[[Score, Score], Estimate | None],
) -> go.Figure:
    """Each interval is that of the gap to the best step, paired by prompt, so the best itself has none."""
    rows = [row for row in curve.rows if row.step is not None] or curve.rows
    places = {row.location: place if row.step is None else row.step for place, row in enumerate(rows, start=1)}
    points = [(each, found) for each in curve.scored if each.row.location in places and (found := value(each.score))]
    chart = figure(title, x="Checkpoint" if rows[0].step is None else "Step")
    best = curve.best or curve.scored[-1]
    gaps = (gap(each.score, best.score) for each, _ in points)
    chart.add_scatter(
        x=[places[each.row.location] for each, _ in points],
        y=[found.value for _, found in points],
        error_y={
            "array": [each and each.margin for each in gaps],
            "color": NEUTRAL,
            "thickness": 1,
            "width": 3 * (len(points) <= MOST_ERROR_BARS),
        },
        text=[label(each.row.name) for each, _ in points],
        name="Scored",
        mode="lines+markers",
        marker={"color": DRAFTER, "size": 6},
        hovertemplate="%{text}: %{y:.3f}<extra></extra>",
    )
    if curve.best and best.row.location in places and (top := value(best.score)):
        star = {"symbol": "star", "size": 15, "color": DRAFTER}
        chart.add_scatter(
            x=[places[best.row.location]], y=[top.value], name="Best", mode="markers", marker=star, hoverinfo="skip"
        )
    theirs = curve.reference and value(curve.reference)
    if theirs:
        ends = [min(places.values()), max(places.values())]
        dashed = line(len(compared_scores(curve)) - 1) | {"dash": "dash"}
        chart.add_scatter(
            x=ends, y=[theirs.value] * 2, name=label(curve.reference_name or ""), mode="lines", line=dashed
        )
    for status, (symbol, colour) in PASSED_OVER.items():
        if steps := [places[row.location] for row in rows if row.status is status]:
            marker = {"symbol": symbol, "color": colour, "size": 10}
            chart.add_scatter(
                x=steps,
                y=[0.04] * len(steps),
                yaxis="y2",
                name=status.capitalize(),
                mode="markers",
                marker=marker,
                hoverinfo="x+name",
            )
    chart.update_layout(yaxis_rangemode="normal", yaxis2={"overlaying": "y", "range": [0, 1], "visible": False})
    return with_legend(chart)


def compared_scores(curve: TrainingCurve) -> dict[str, Score]:
    """By name: the best, the latest and the reference."""
    found = {each.row.title.capitalize(): each.score for each in (curve.best, *curve.scored[-1:]) if each}
    return found | ({curve.reference_name or "": curve.reference} if curve.reference else {})


def training_charts(curve: TrainingCurve) -> dict[str, go.Figure]:
    if not curve.scored:
        return {}
    scores = compared_scores(curve)
    return {
        "length": by_step(curve, "Acceptance length by step", length_of, length_gap),
        "likelihood": by_step(curve, "Log-likelihood by step, nats a draft token", likelihood_of, likelihood_gap),
        "position": shares_by_position([(name, score.by_position) for name, score in scores.items()]),
        "category": by_category({name: category_lengths_of(score, curve.categories) for name, score in scores.items()}),
    }
