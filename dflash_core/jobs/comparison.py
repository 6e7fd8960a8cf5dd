"""One benchmark's acceptance length against another's, on the prompts that both answered."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from dflash_core.checkpoint.files import reading
from dflash_core.errors import InputError
from dflash_core.formatting import plural
from dflash_core.intervals import Estimate, ratio_of_ratios
from dflash_core.jobs.results import Results
from dflash_core.measure.summary import Summary, lengths, summarise
from dflash_core.measure.sweep import best_of
from dflash_core.parsing.jsonfile import MAX_JSON_BYTES, read_json_value
from dflash_core.parsing.values import LARGEST_NUMBER
from dflash_core.workload.records import Acceptance, Record, Variant
from dflash_core.workload.request import BenchRequest

UNFAIR_IF_UNLIKE = ("max_new_tokens", "thinking", "sampling")


@dataclass(frozen=True)
class Measured:
    """A benchmark from the store or from an exported file."""

    title: str
    request: BenchRequest
    records: list[Record]
    summaries: list[Summary]

    @classmethod
    def of(cls, results: Results) -> Self:
        return cls(results.run.title, results.request, results.records, results.summaries)

    @cached_property
    def own_summaries(self) -> list[Summary]:
        """The first drafter's and method's. Any other that it is ranked with must not pass a gate in its place."""
        first = [s for s in self.summaries if s.variant.method == self.request.methods[0]]
        return [s for s in first if s.variant.checkpoint == first[0].variant.checkpoint]

    @cached_property
    def judged(self) -> Summary | None:
        """The best setting of the first drafter and method."""
        best = best_of(self.own_summaries, self.records)
        return best.summary if best else None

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


def paired_change(measured: Measured, reference: Measured) -> PairedChange | None:
    """Compare with the reference's same setting if it has that, or else with its best. None if no prompt is shared."""
    if measured.judged is None or reference.judged is None:
        return None
    variant = measured.judged.variant
    same = (s.variant for s in reference.own_summaries if _setting(s.variant) == _setting(variant))
    their_variant = next(same, reference.judged.variant)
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
    if unlike := [n for n in UNFAIR_IF_UNLIKE if getattr(measured.request, n) != getattr(reference.request, n)]:
        text += f" The runs differ in {', '.join(unlike)}, which also changes acceptance."
    return PairedChange(change, len(common), text)


def _setting(variant: Variant) -> Variant:
    return variant.model_copy(update={"checkpoint": ""})


class _ExportedRun(BaseModel):
    request: BenchRequest
    records: list[Record]


def read_exported(path: Path) -> Measured:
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
        if not 0 <= record.prompt < len(run.request.prompts) or (
            record.acceptance and not _is_sound(record.acceptance)
        ):
            raise InputError(f"{path.name} has a damaged record, for prompt {record.prompt + 1}. Export the run again.")
    return Measured(path.name, run.request, run.records, summarise(run.records, compare_outputs=False))


def _is_sound(counts: Acceptance) -> bool:
    return counts.is_possible and counts.steps < LARGEST_NUMBER
