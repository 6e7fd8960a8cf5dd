"""Several runs in the same charts."""

import plotly.graph_objects as go

from dflash_core.jobs.results import Results
from dflash_lens.app.charts.benchmark import by_position, with_intervals

TITLES = {"acceptance_length": "Acceptance length", "speedup": "Speed-up, ×", "tokens_per_s": "Tokens/s"}


def overlay_charts(compared: list[Results]) -> list[go.Figure]:
    named = [
        (f"{results.run.title}, {results.engine.label}: {summary.variant.label}", summary)
        for results in compared
        for summary in results.summaries
    ]
    charts = [
        with_intervals(named, field, title)
        for field, title in TITLES.items()
        if any(getattr(s, field) for _, s in named)
    ]
    return charts + ([by_position(named)] if any(summary.by_position for _, summary in named) else [])
