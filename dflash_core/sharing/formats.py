"""A report as Markdown, as a model card, and as one HTML file that has no script and asks nothing of the network."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from dflash_core.config.output_file import write_output
from dflash_core.errors import InputError
from dflash_core.review.markdown import literal, table_lines
from dflash_core.sharing.report import Chart, Report, Section

MOST_CHARACTERS = 65_000
"""A GitHub issue takes 65,536."""
BAR_CHARACTERS, LONGEST_TEXT = 24, 1500


def as_markdown(report: Report) -> str:
    """Tables are cut until it fits an issue."""
    most_rows = 256
    while len(text := _markdown(report, most_rows)) > MOST_CHARACTERS and most_rows:
        most_rows //= 2
    return text


def as_model_card(report: Report) -> str:
    base = f"base_model: {json.dumps(report.hub_target)}\n" if report.hub_target else ""
    return f"---\n{base}tags:\n- speculative-decoding\n---\n\n{as_markdown(report)}"


def _markdown(report: Report, most_rows: int) -> str:
    blocks = [f"# {literal(report.title)}", *(f"**{literal(each[:LONGEST_TEXT])}**" for each in report.verdict[:1])]
    blocks += [literal(each[:LONGEST_TEXT]) for each in report.verdict[1 : most_rows + 1]]
    for section in report.shown_sections:
        blocks += _blocks(_shortened(section, most_rows))
    return "\n\n".join(blocks) + "\n"


def _shortened(section: Section, most: int) -> Section:
    left_out = sum(len(each[most:]) for each in (section.paragraphs, section.rows, section.drawn_charts))
    remark = [f"{left_out:,} more are in the HTML report."] if left_out else []
    paragraphs, charts = [*section.paragraphs[:most], *remark], section.drawn_charts[:most]
    return replace(section, paragraphs=paragraphs, rows=section.rows[:most], charts=charts)


def _blocks(section: Section) -> Iterator[str]:
    yield f"## {literal(section.title)}"
    yield from (literal(each[:LONGEST_TEXT]) for each in section.paragraphs)
    if section.rows:
        cells = [[cell[:LONGEST_TEXT] for cell in row.values()] for row in section.rows]
        yield "\n".join(table_lines(list(section.rows[0]), cells))
    yield from map(_text_chart, section.charts)
    if section.code:
        yield f"````{section.language}\n{section.code.rstrip()}\n````"


def _text_chart(chart: Chart) -> str:
    rows = [[bar.label, "█" * round(BAR_CHARACTERS * chart.share(bar.estimate.value)), bar.text] for bar in chart.bars]
    return f"**{literal(chart.title)}**\n\n" + "\n".join(table_lines(["", "", ""], rows))


def as_html(report: Report) -> str:
    from jinja2 import StrictUndefined, Template

    source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    template = Template(source, undefined=StrictUndefined, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page: str = template.render(report=report)
    return page


FORMATS = {".html": as_html, ".htm": as_html, ".md": as_markdown, ".markdown": as_markdown}
"""By the file's suffix."""


def require_report_name(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"A report is HTML or Markdown, so its name ends in .html or .md, which {path.name} does not.")


def write_report(path: Path, report: Report) -> str:
    """A file named README.md gets a model card's header. Returns a sentence on what was written."""
    require_report_name(path)
    text = as_model_card(report) if path.name == "README.md" else FORMATS[path.suffix.lower()](report)
    return write_output(path, text)
