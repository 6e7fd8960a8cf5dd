"""Runs as one HTML file that needs no network."""

from pathlib import Path

from jinja2 import StrictUndefined, Template
from plotly.offline import get_plotlyjs

from dflash_core.jobs import report
from dflash_core.jobs.hard_prompts import spot_rows
from dflash_core.jobs.results import Results
from dflash_lens.app.charts.overlay import overlay_charts


def html_report(compared: list[Results]) -> str:
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    page: str = Template(source, autoescape=True, undefined=StrictUndefined).render(
        compared=compared,
        report=report,
        spot_rows=spot_rows,
        plotly_script=get_plotlyjs(),
        charts=[chart.to_html(full_html=False, include_plotlyjs=False) for chart in overlay_charts(compared)],
    )
    return page
