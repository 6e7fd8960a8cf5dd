"""Where one way of drafting fails: its worst categories and prompts, and its rejections in groups."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

from dflash_core.benchmark.series import binned_steps
from dflash_core.benchmark.summary import Summary, by_variant, lengths, timings
from dflash_core.formatting import join_truncated, plural
from dflash_core.runs.records import Record, Variant
from dflash_core.stats.intervals import Estimate, acceptance_length, ratio_of_ratios

_KINDS = {
    "special": r"<\S+>",
    "white space": r"\s+",
    "number": r"\s*\d+",
    "word start": r"\s+[^\W\d].*",
    "word part": r"[^\W\d].*",
    "part of a character": r".*\ufffd.*",
}


def token_kind(text: str) -> str:
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, text, re.DOTALL)), "punctuation")


SHOWN_CATEGORIES = 3
GROUPING_TITLES = {"position": "Draft position", "context": "Context, up to", "kind": "Kind of token"}


@dataclass(frozen=True)
class Spot:
    """The prompts of one category, or one prompt."""

    category: str
    prompts: list[int]
    """Indexes in the run's prompts."""
    acceptance_length: Estimate | None
    speedup: Estimate | None

    @property
    def is_slower_than_plain(self) -> bool | None:
        """As measured, which for one prompt may be chance. None where no time was measured."""
        return self.speedup.value < 1 if self.speedup else None


@dataclass(frozen=True)
class Rejections:
    rejected: int
    judged: int
    """The drafts that came up for a decision, because all before them in their step were accepted."""

    @property
    def share(self) -> float:
        return self.rejected / self.judged


@dataclass(frozen=True)
class WeakSpots:
    variant: Variant
    categories: list[Spot]
    prompts: list[Spot]
    """Both worst first."""
    by_position: dict[int, Rejections]
    by_context: dict[int, Rejections]
    """By the upper end of a bin of context lengths."""
    by_kind: dict[str, Rejections]
    """By the kind of the target's token, worst first. A grouping is empty where the engine does not tell enough."""

    @property
    def groupings(self) -> dict[str, dict[Any, Rejections]]:
        return {"position": self.by_position, "context": self.by_context, "kind": self.by_kind}

    @property
    def summary(self) -> str:
        sentences = []
        if len(self.categories) > 1 and (length := self.categories[0].acceptance_length):
            sentences.append(f"The weakest category is {self.categories[0].category}, at {length.text()}.")
        if slower := [
            spot.category for spot in self.categories if spot.is_slower_than_plain and len(self.categories) > 1
        ]:
            sentences.append(f"Slower than plain decoding: {join_truncated(slower, SHOWN_CATEGORIES)}.")
        if count := sum(bool(spot.is_slower_than_plain) for spot in self.prompts):
            sentences.append(f"{count:,} of {plural(len(self.prompts), 'prompt')} ran slower than plain decoding.")
        if self.by_kind:
            kind, most = max(self.by_kind.items(), key=lambda item: item[1].rejected)
            total = sum(each.rejected for each in self.by_kind.values())
            if total:
                sentences.append(
                    f"The commonest kind of token at a rejection is {kind}: {most.rejected:,} of {total:,}."
                )
        return " ".join(sentences)


def weak_spots(summary: Summary, records: Sequence[Record]) -> WeakSpots:
    groups = by_variant(records)
    own, plain = groups[summary.variant], {record.prompt: record for record in groups.get(summary.variant.baseline, [])}
    categories = defaultdict(list)
    for record in own:
        categories[record.category].append(record)
    return WeakSpots(
        summary.variant,
        categories=_worst_first([_spot(each, plain) for each in categories.values()]),
        prompts=_worst_first([_spot([record], plain) for record in own]),
        by_position=_by_position(own),
        by_context=_by_context(own),
        by_kind=_by_kind(own),
    )


def _spot(records: list[Record], plain: dict[int, Record]) -> Spot:
    fast = [record for record in records if record.prompt in plain]
    drafts = max((len(each.acceptance.survived) for each in records if each.acceptance), default=0)
    speedup = ratio_of_ratios(timings(fast), timings([plain[each.prompt] for each in fast]))
    length, prompts = acceptance_length(*lengths(records), drafts), [record.prompt for record in records]
    return Spot(records[0].category, prompts, length, speedup and speedup.within(0))


def _worst_first(spots: list[Spot]) -> list[Spot]:
    """By acceptance length, or by speed-up where a server gives no counts for single requests."""
    has_lengths = any(spot.acceptance_length for spot in spots)
    known = [
        (figure.value, spot) for spot in spots if (figure := spot.acceptance_length if has_lengths else spot.speedup)
    ]
    return [spot for _, spot in sorted(known, key=lambda item: item[0])]


def _steps(record: Record) -> Iterator[tuple[int, int, bool]]:
    """Each step's bin of context, its accepted drafts, and whether one was refused.

    A server does not say that. Its step counts as refused if it is not the last, and accepted less than a whole chain.
    """
    counts, refused = record.acceptance, {each.step for each in record.rejections or ()}
    for step, (end, accepted) in enumerate(binned_steps(record)):
        is_short = counts is not None and accepted < len(counts.survived) and step < counts.steps - 1
        yield end, accepted, is_short if record.rejections is None else step in refused


def _by_position(records: list[Record]) -> dict[int, Rejections]:
    accepted, rejected = Counter[int](), Counter[int]()
    for record in records:
        counts = record.acceptance
        accepted.update(dict(enumerate(counts.survived, start=1)) if counts else {})
        if counts and counts.by_step is None:
            reached = pairwise([counts.steps, *counts.survived])
            rejected.update({position: before - after for position, (before, after) in enumerate(reached, start=1)})
        rejected.update(count + 1 for _, count, is_refused in _steps(record) if is_refused)
    return _grouped(accepted, rejected)


def _by_context(records: list[Record]) -> dict[int, Rejections]:
    accepted, rejected = Counter[int](), Counter[int]()
    for end, count, is_refused in (step for record in records for step in _steps(record)):
        accepted[end] += count
        rejected[end] += is_refused
    return _grouped(accepted, rejected)


def _by_kind(records: list[Record]) -> dict[str, Rejections]:
    accepted, rejected = Counter[str](), Counter[str]()
    for record in records:
        accepted.update(record.accepted_kinds)
        rejected.update(token_kind(each.wanted) for each in record.rejections or ())
    return dict(sorted(_grouped(accepted, rejected).items(), key=lambda item: -item[1].share))


Key = TypeVar("Key", int, str)


def _grouped(accepted: Counter[Key], rejected: Counter[Key]) -> dict[Key, Rejections]:
    return {key: Rejections(rejected[key], judged) for key, judged in sorted((accepted + rejected).items())}
