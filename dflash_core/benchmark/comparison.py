"""One benchmark's acceptance length against another's, on the prompts that both answered."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError, model_validator

from dflash_core.benchmark.facts import BenchFacts
from dflash_core.benchmark.likeness import Condition, Differences, Side, differences, in_words
from dflash_core.benchmark.request import BenchRequest
from dflash_core.benchmark.results import Results
from dflash_core.benchmark.summary import Summary, lengths, summarise
from dflash_core.benchmark.verdict import best_of
from dflash_core.checkpoint.files import reading
from dflash_core.errors import InputError
from dflash_core.formatting import plural
from dflash_core.parsing.jsonfile import MAX_JSON_BYTES, read_json_value
from dflash_core.parsing.values import LARGEST_NUMBER
from dflash_core.runs.records import METHOD_LABELS, Acceptance, Record, Variant
from dflash_core.runs.request import Method
from dflash_core.stats.intervals import Estimate, ratio_of_ratios
from dflash_core.store.upgrade import upgraded_request


@dataclass(frozen=True)
class ComparedRun:
    """A benchmark from the store or from an exported file."""

    title: str
    request: BenchRequest
    facts: BenchFacts
    records: list[Record]
    summaries: list[Summary]
    contender: str | None = None
    """The one that is compared. None means the first drafter or method."""

    @classmethod
    def of(cls, results: Results) -> Self:
        return cls(results.run.title, results.request, results.facts, results.records, results.summaries)

    @property
    def contenders(self) -> dict[str, Method]:
        """Each contender's method, by its name."""
        return {s.variant.contender: Method(s.variant.method) for s in self.summaries if not s.variant.is_baseline}

    @cached_property
    def own_summaries(self) -> list[Summary]:
        """The settings of the compared contender. No other contender may pass a gate in its place."""
        first = self.request.contenders[0]
        of_its_method = (name for name, method in self.contenders.items() if method == first.method)
        name = self.contender or first.name or next(of_its_method, None)
        return [s for s in self.summaries if s.variant.contender == name and not s.variant.is_baseline]

    @property
    def best_setting(self) -> Summary | None:
        return best_of(self.own_summaries)

    def side(self, summary: Summary) -> Side:
        """An attached server's draft length shows only in its counts."""
        counted = (record.acceptance.drafts for record in self.by_prompt(summary.variant).values() if record.acceptance)
        drafts = summary.variant.drafts or len(summary.by_position) or max(counted, default=0)
        return self.request, self.facts, summary.variant.model_copy(update={"drafts": drafts})

    def by_prompt(self, variant: Variant) -> dict[str, Record]:
        """By the prompt's content, the records that have their own acceptance counts."""
        own = (record for record in self.records if record.variant == variant and record.acceptance)
        return {self.request.prompts[record.prompt].key: record for record in own}


@dataclass(frozen=True)
class PairedChange:
    change: Estimate
    """The change in acceptance length, as a share of the reference's: -0.1 is a drop of 10%."""
    prompts: int
    text: str
    differences: Differences
    """What else differs between the two, and also changes acceptance."""


def most_alike(
    sides: Sequence[Side], reference: ComparedRun, allowed: Collection[Condition] = ()
) -> list[tuple[int, Summary]]:
    """Each of `sides`, by its place, with each setting of the reference, where these differ the least."""
    distances = {}
    for their_place, theirs in enumerate(map(reference.side, reference.own_summaries)):
        for place, own in enumerate(sides):
            unlike, is_other_load = differences(own, theirs), own[2].concurrency != theirs[2].concurrency
            distances[place, their_place] = (len(unlike.keys() - allowed), len(unlike), is_other_load)
    least = min(distances.values(), default=None)
    return [(place, reference.own_summaries[theirs]) for (place, theirs), far in distances.items() if far == least]


def paired_change(
    measured: ComparedRun, reference: ComparedRun, allowed: Collection[Condition] = ()
) -> PairedChange | None:
    """Of the settings that the two runs share, or else nearly share, each one's best. None if no prompt is shared."""
    own = measured.own_summaries
    pairs = [(own[place], theirs) for place, theirs in most_alike(list(map(measured.side, own)), reference, allowed)]
    best = best_of([each for each, _ in pairs])
    their_best = best_of([theirs for each, theirs in pairs if each is best])
    if best is None or their_best is None:
        return None
    variant, their_variant = best.variant, their_best.variant
    ours, theirs = measured.by_prompt(variant), reference.by_prompt(their_variant)
    common = [key for key in ours if key in theirs]
    # Both sides get the same prompt numbers, because the two runs may list their prompts in another order.
    first, second = (
        lengths([side[key].model_copy(update={"prompt": place}) for place, key in enumerate(common)])
        for side in (ours, theirs)
    )
    if (share := ratio_of_ratios(first, second)) is None:
        return None
    change = Estimate(share.value - 1, share.margin)
    text = (
        f"On {plural(len(common), 'prompt')} in common, acceptance length is {sum(first[0]) / sum(first[1]):.2f} "
        f"({variant.label}) against {sum(second[0]) / sum(second[1]):.2f} in {reference.title} "
        f"({their_variant.label}): {change.value:+.1%}"
    )
    text += ", with too few prompts for an interval." if change.margin is None else f" ± {change.margin:.1%}."
    if unlike := differences(measured.side(best), reference.side(their_best)):
        text += f" The runs differ in {in_words(unlike)}, which also changes acceptance."
    return PairedChange(change, len(common), text, unlike)


class _ExportedRun(BaseModel):
    request: BenchRequest
    facts: BenchFacts = BenchFacts()
    records: list[Record]

    @model_validator(mode="before")
    @classmethod
    def _in_todays_format(cls, run: Any) -> Any:
        with suppress(TypeError, LookupError, AttributeError, ValueError):  # Validation then says what is wrong.
            if "contenders" not in run["request"]:
                return run | {"request": upgraded_request("benchmark", run["request"], run.get("facts", {}))}
        return run


def read_exported(path: Path) -> ComparedRun:
    """A JSON file from `runs export` or the Runs page, with one benchmark in it."""
    with reading(path), path.open("rb") as file:
        content, _ = read_json_value(file.read(MAX_JSON_BYTES + 1), path.name)
    exported = content if isinstance(content, list) else [content]
    if len(exported) != 1:
        raise InputError(f"{path.name} holds {plural(len(exported), 'run')}, but one is needed. Export that one alone.")
    try:
        run = _ExportedRun.model_validate(exported[0])
    except ValidationError as invalid:
        place = ".".join(map(str, invalid.errors()[0]["loc"])) or "its content"
        raise InputError(
            f"{path.name} is not an exported benchmark: {place} is missing or wrong. `dflash-lens runs export RUN` "
            "writes one; the output of `bench --json` has no records."
        ) from None
    for record in run.records:
        is_known = 0 <= record.prompt < len(run.request.prompts) and record.variant.method in METHOD_LABELS
        if not is_known or (record.acceptance and not _is_sound(record.acceptance)):
            raise InputError(f"{path.name} has a damaged record, for prompt {record.prompt + 1}. Export the run again.")
    return ComparedRun(path.name, run.request, run.facts, run.records, summarise(run.records, compare_outputs=False))


def _is_sound(counts: Acceptance) -> bool:
    return counts.is_possible and counts.steps < LARGEST_NUMBER
