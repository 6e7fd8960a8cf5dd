"""A training run's figures by step."""

from collections.abc import Callable

import plotly.graph_objects as go

from dflash_core.stats.intervals import Estimate
from dflash_core.training.curve import (
    TrainingCurve,
    category_lengths_of,
    length_gap,
    length_of,
    likelihood_gap,
    likelihood_of,
)
from dflash_core.training.records import Score, StepStatus
from dflash_lens.app.charts.benchmark import by_category, shares_by_position
from dflash_lens.app.charts.style import DRAFTER, NEUTRAL, add_marks, error_bars, figure, label, line, with_legend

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
    places = {row.identity: place if row.step is None else row.step for place, row in enumerate(rows, start=1)}
    points = [(each, found) for each in curve.scored if each.row.identity in places and (found := value(each.score))]
    chart = figure(title, x="Checkpoint" if rows[0].step is None else "Step")
    best = curve.best or curve.scored[-1]
    gaps = (None if each is best else gap(each.score, best.score) for each, _ in points)
    margins = [each.margin if each else None for each in gaps]
    chart.add_scatter(
        x=[places[each.row.identity] for each, _ in points],
        y=[found.value for _, found in points],
        error_y=error_bars(margins, thickness=1, width=3 if len(points) <= MOST_ERROR_BARS else 0),
        text=[label(each.row.name) for each, _ in points],
        name="Scored",
        mode="lines+markers",
        marker={"color": DRAFTER, "size": 6},
        hovertemplate="%{text}: %{y:.3f}<extra></extra>",
    )
    gone = [(places[each.row.identity], found.value) for each, found in points if not each.row.is_present]
    add_marks(chart, "Deleted", gone, {"symbol": "square-open", "size": 12, "color": NEUTRAL}, hoverinfo="skip")
    top = [(places[each.row.identity], found.value) for each, found in points if each is curve.best]
    add_marks(chart, "Best", top, {"symbol": "star", "size": 15, "color": DRAFTER}, hoverinfo="skip")
    theirs = curve.reference and value(curve.reference)
    if theirs:
        ends = [min(places.values()), max(places.values())]
        dashed = line(len(compared_scores(curve)) - 1) | {"dash": "dash"}
        chart.add_scatter(
            x=ends, y=[theirs.value] * 2, name=label(curve.reference_name or ""), mode="lines", line=dashed
        )
    for status, (symbol, colour) in PASSED_OVER.items():
        steps = [(places[row.identity], 0.04) for row in rows if row.status is status]
        look = {"symbol": symbol, "color": colour, "size": 10}
        add_marks(chart, status.capitalize(), steps, look, yaxis="y2", hoverinfo="x+name")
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
