"""Runs as one HTML file that needs no network."""

from collections.abc import Iterable
from pathlib import Path

import plotly.graph_objects as go
from jinja2 import StrictUndefined, Template
from plotly.offline import get_plotlyjs

from dflash_core.benchmark import report
from dflash_core.benchmark.hard_prompts import spot_rows
from dflash_core.benchmark.results import Results
from dflash_core.training.results import TrainingRun, step_remarks, step_rows
from dflash_lens.app.charts.benchmark import overlay_charts
from dflash_lens.app.charts.training import training_charts


def _as_html(charts: Iterable[go.Figure]) -> list[str]:
    return [chart.to_html(full_html=False, include_plotlyjs=False) for chart in charts]


def html_report(compared: list[Results], trainings: Iterable[TrainingRun] = ()) -> str:
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    page: str = Template(source, autoescape=True, undefined=StrictUndefined).render(
        compared=compared,
        report=report,
        spot_rows=spot_rows,
        plotly_script=get_plotlyjs(),
        charts=_as_html(overlay_charts(compared)),
        trainings=[(each, _as_html(training_charts(each.curve).values())) for each in trainings],
        step_rows=step_rows,
        step_remarks=step_remarks,
    )
    return page
