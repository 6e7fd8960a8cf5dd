"""A review as Markdown, to paste into a ticket."""

import re

from dflash_core.config.config import Config
from dflash_core.formatting import format_value
from dflash_core.pair.pair import Pair
from dflash_core.review.review import UNPROVABLE
from dflash_core.review.with_answers import Review

# Renderers turn these into links, emoji or arrows even when escaped, so such words become code spans.
_ACTIVE = re.compile(r"://|www\.|\w@\w|:[\w/+-]+:|^(<?-+>?|[<>~]=)$", re.IGNORECASE)


def literal(text: str) -> str:
    """Markdown that shows `text` as it is, on one line."""
    return " ".join(_code(word) if _ACTIVE.search(word) else _escaped(word) for word in text.split())


def _escaped(word: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~$#&!:]|^[-+=]|(?<=\d)[.)]$)", r"\\\1", word)


def _code(word: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", word)), default=0) + 1)
    return f"{fence} {word} {fence}"


def review_markdown(pair: Pair, config: Config, review: Review) -> str:
    lines = [
        "# Drafter config review",
        "",
        f"- Drafter: {literal(pair.drafter.checkpoint.name)}",
        f"- Target: {literal(pair.target.checkpoint.name)}",
        *(f"- {verdict.label}, {verdict.source}: {literal(verdict.summary)}" for verdict in review.verdicts),
        *(f"- {literal(verdict.dissent)}" for verdict in review.verdicts if verdict.dissent),
        "",
        "## Findings",
        "",
        *table_lines(
            ["Severity", "Field", "Evidence", "If it stays", "Suggested", "Engines"],
            [
                [
                    f.severity,
                    f.field,
                    f.message,
                    f.consequence,
                    format_value(f.fix) if f.fix else "",
                    ", ".join(f.engines),
                ]
                for f in review.findings
            ],
        ),
        "",
        UNPROVABLE,
        "",
        "## Where each value came from",
        "",
        *table_lines(
            ["Field", "Value", "Origin", "Evidence"],
            [
                [name, format_value(config[name]), source.origin, source.evidence]
                for name, source in config.origins.items()
            ],
        ),
        "",
        "## config.json",
        "",
        "```json",
        config.text.rstrip(),
        "```",
    ]
    return "\n".join(lines) + "\n"


def table_lines(head: list[str], rows: list[list[str]]) -> list[str]:
    return [f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *(map(_cell, row) for row in rows))]


def _cell(text: str) -> str:
    """In a table, a bar ends the cell even inside a code span."""
    return re.sub(r"(?<!\\)\|", r"\\|", literal(text))
