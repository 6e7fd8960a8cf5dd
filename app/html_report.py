"""Runs as one HTML file that needs no network."""

from collections.abc import Mapping, Sequence
from html import escape

from plotly.offline import get_plotlyjs

from dflash_core.jobs import report
from dflash_core.jobs.results import Results
from dflash_lens.app.charts.overlay import overlay_charts

STYLE = (
    "body{font:15px system-ui;max-width:70rem;margin:2rem auto;padding:0 1rem}table{border-collapse:collapse;"
    "margin:1rem 0}td,th{padding:.3rem .8rem;border-bottom:1px solid #ddd;text-align:left}"
    ".wide{overflow-x:auto}pre{overflow-wrap:anywhere;white-space:pre-wrap}"
)


def html_report(compared: list[Results]) -> str:
    parts = ["<h1>DFlash Lens benchmark</h1><p>± is a 95% confidence interval over prompts.</p>"]
    parts += [chart.to_html(full_html=False, include_plotlyjs=False) for chart in overlay_charts(compared)]
    if len(compared) > 1:
        parts += ["<h2>What differed</h2>", _table(report.differing_conditions(compared))]
    for results in compared:
        run = results.run
        parts += [
            f"<h2>{escape(run.title)}: {run.status}</h2>",
            *(f"<p>{escape(text)}</p>" for text in filter(None, [run.error, *results.remarks])),
            _table(report.summary_rows(results.summaries)),
            _table(report.category_rows(results)),
            "<details><summary>Conditions</summary>",
            _table([{"Setting": name, "Value": value} for name, value in report.conditions(results).items()]),
            f"</details><pre>{escape(run.facts.get('command', ''))}</pre>",
        ]
    head = f'<meta charset="utf-8"><title>DFlash Lens benchmark</title><style>{STYLE}</style>'
    return f'<!doctype html><html lang="en">{head}<script>{get_plotlyjs()}</script><body>{"".join(parts)}</body></html>'


def _table(rows: Sequence[Mapping[str, str]]) -> str:
    head = "".join(f"<th>{escape(name)}</th>" for name in (rows[0] if rows else ()))
    body = "".join(f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row.values())}</tr>" for row in rows)
    return f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>'
