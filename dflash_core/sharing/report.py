"""What a report says, whichever format it is written in."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dflash_core.stats.intervals import Estimate

MOST_BARS = 24


class Bar(NamedTuple):
    label: str
    estimate: Estimate
    text: str


@dataclass(frozen=True)
class Chart:
    title: str
    bars: list[Bar]

    def share(self, value: float) -> float:
        """Of the axis, which starts at zero."""
        longest = max(bar.estimate.value + (bar.estimate.margin or 0) for bar in self.bars)
        return max(0.0, value / longest) if longest > 0 else 0.0


def bar_chart(title: str, values: Iterable[tuple[str, Estimate | float | None]], spec: str = ".2f") -> Chart:
    """What was not measured is left out. Of a long series, evenly spaced bars are shown, with the first and last."""
    known = [(label, v if isinstance(v, Estimate) else Estimate(v, None)) for label, v in values if v is not None]
    if len(known) > MOST_BARS:
        title += f" ({MOST_BARS} of {len(known):,} points)"
        known = [known[round(place * (len(known) - 1) / (MOST_BARS - 1))] for place in range(MOST_BARS)]
    return Chart(title, [Bar(label, estimate, estimate.text(spec)) for label, estimate in known])


def position_chart(shares: Sequence[float], whose: str = "") -> Chart:
    bars = ((f"Draft {place}", share) for place, share in enumerate(shares, start=1))
    return bar_chart(f"Share of steps that accept each draft{whose and f': {whose}'}", bars, ".0%")


@dataclass(frozen=True)
class Section:
    title: str
    paragraphs: Sequence[str] = ()
    rows: Sequence[Mapping[str, str]] = ()
    charts: Sequence[Chart] = ()
    code: str = ""
    language: str = ""

    @property
    def drawn_charts(self) -> list[Chart]:
        return [chart for chart in self.charts if chart.bars]

    @property
    def is_empty(self) -> bool:
        return not (self.paragraphs or self.rows or self.drawn_charts or self.code)


@dataclass(frozen=True)
class Report:
    title: str
    verdict: Sequence[str]
    sections: Sequence[Section]
    hub_target: str | None = None
    """For a model card."""

    @property
    def shown_sections(self) -> list[Section]:
        return [section for section in self.sections if not section.is_empty]
