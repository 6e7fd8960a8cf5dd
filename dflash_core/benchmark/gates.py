"""Pass or fail for a pipeline. A figure that was not measured never passes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from dflash_core.benchmark.comparison import ComparedRun, most_alike, paired_change
from dflash_core.benchmark.facts import BenchFacts, target_id
from dflash_core.benchmark.kind import BENCHMARK
from dflash_core.benchmark.likeness import Condition, Differences, Side, differences, in_words
from dflash_core.benchmark.request import BenchRequest
from dflash_core.benchmark.summary import Summary
from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.checkpoint.files import Progress
from dflash_core.errors import InputError
from dflash_core.formatting import join_truncated
from dflash_core.runs.contender import open_contenders
from dflash_core.runs.records import Variant
from dflash_core.stats.intervals import MIN_TERMS, Estimate


@dataclass(frozen=True)
class GateResult:
    gate: str
    passed: bool
    value: float | None
    limit: float
    message: str


@dataclass(frozen=True)
class Gates:
    min_acceptance_length: float | None = None
    reference: ComparedRun | None = None
    max_drop_percent: float | None = None
    allowed: frozenset[Condition] = frozenset()
    """The differences from the reference that the user means."""

    def require_usable(self, request: BenchRequest, progress: Progress) -> None:
        """Check the gates before the run, so that a mistake costs no GPU time."""
        least, drop, reference = self.min_acceptance_length, self.max_drop_percent, self.reference
        if least is not None and not 1 <= least < math.inf:
            raise InputError(f"--min-acceptance-length cannot be {least:g}: an acceptance length is at least 1.")
        if (reference is None) != (drop is None):
            raise InputError("--against and --max-drop go together: the run to compare with, and the percent allowed.")
        if reference is None or drop is None:
            return
        if not 0 <= drop <= 100:
            raise InputError(f"--max-drop cannot be {drop:g}: it must be a percentage from 0 to 100.")
        _require_enough_shared(request, reference, reference.best_setting)
        sides = _planned_sides(request, progress)
        place, theirs = most_alike(sides, reference, self.allowed)[0]
        if cause := self._why_unlike(differences(sides[place], reference.side(theirs))):
            raise InputError(cause)
        _require_enough_shared(request, reference, theirs)

    def _why_unlike(self, found: Differences) -> str | None:
        if not (unmeant := {name: values for name, values in found.items() if name not in self.allowed}):
            return None
        return (
            f"A gate compares like with like, but this run and its reference differ in {in_words(unmeant)}. Make them "
            f"equal or, if that is the change to be judged, give --allow-difference {','.join(unmeant)}."
        )

    def results(self, measured: ComparedRun) -> list[GateResult]:
        results = []
        if self.min_acceptance_length is not None:
            results.append(_minimum(measured, self.min_acceptance_length))
        if self.reference is not None and self.max_drop_percent is not None:
            results.append(self._drop(measured, self.reference, self.max_drop_percent))
        return results

    def _drop(self, measured: ComparedRun, reference: ComparedRun, most_percent: float) -> GateResult:
        gate, paired = "max_drop", paired_change(measured, reference, self.allowed)
        if paired is None or paired.change.margin is None:
            message = f"Fewer than {MIN_TERMS} prompts have acceptance counts in both this run and {reference.title}."
            return GateResult(gate, False, None, most_percent, message)
        if cause := self._why_unlike(paired.differences):  # An attached server shows some only once it has answered.
            return GateResult(gate, False, None, most_percent, cause)
        drop = round(-100 * paired.change.value, 9) + 0.0  # Rounding must not fail a drop that equals the limit.
        doubt = _doubt(paired.change, -most_percent / 100)
        message = f"{paired.text} The drop may be at most {most_percent:g}%.{doubt}"
        return GateResult(gate, drop <= most_percent, drop, most_percent, message)


def gates_for(
    request: BenchRequest,
    min_acceptance_length: float | None,
    against: ComparedRun | None,
    max_drop_percent: float | None,
    contender: str | None,
    allowed: Iterable[Condition],
    progress: Progress,
) -> Gates:
    """They are checked here, before the run."""
    if against is None and (contender or allowed):
        raise InputError("--against-contender and --allow-difference need --against, the run to compare with.")
    reference = against and as_reference(against, request, contender)
    gates = Gates(min_acceptance_length, reference, max_drop_percent, frozenset(allowed))
    if reference:
        BENCHMARK.check(request)  # Before any weights are downloaded or hashed.
    gates.require_usable(request, progress)
    return gates


def as_reference(stored: ComparedRun, request: BenchRequest, name: str | None) -> ComparedRun:
    """The stored run with the contender that `request` is held against: the named one, or the only one of its kind."""
    contenders, own = stored.contenders, request.contenders[0].method
    if name is None:
        alike = [each for each, method in contenders.items() if method == own or (method.has_file and own.has_file)]
    else:
        alike = [each for each in contenders if each == name] or [c for c in contenders if name.lower() in c.lower()]
    if len(alike) == 1:
        return replace(stored, contender=alike[0])
    if name is None and len(contenders) <= 1:
        return stored
    raise InputError(
        f"{stored.title} measured {join_truncated(list(contenders), 20)}. Name one of them with --against-contender."
    )


def _require_enough_shared(request: BenchRequest, reference: ComparedRun, setting: Summary | None) -> None:
    if not (theirs := reference.by_prompt(setting.variant) if setting else {}):
        raise InputError(f"{reference.title} has no acceptance counts for single prompts, so nothing can be paired.")
    if (shared := len(theirs.keys() & {prompt.key for prompt in request.prompts})) < MIN_TERMS:
        raise InputError(
            f"{reference.title} has {shared or 'none'} of these prompts, and an interval needs {MIN_TERMS}. Give both "
            "runs the same --prompts."
        )


def _planned_sides(request: BenchRequest, progress: Progress) -> list[Side]:
    """The settings that the run's first contender will have, with what is known before it starts."""
    if request.url:
        return [(request, BenchFacts(), Variant(method=request.contenders[0].method))]
    first = open_contenders(request)[0]
    target = first.target.checkpoint
    facts = BenchFacts(target_sha256=checkpoint_digest(target, progress), content=[target_id(target, progress)])
    return [(request, facts, variant) for variant in request.variants_of(first)]


def _minimum(measured: ComparedRun, least: float) -> GateResult:
    gate, best = "min_acceptance_length", measured.best_setting
    if best is None or (length := best.acceptance_length) is None:
        return GateResult(gate, False, None, least, "Acceptance length was not measured.")
    message = f"Acceptance length is {length.text()} ({best.variant.label}), and must be at least {least:g}."
    return GateResult(gate, length.value >= least, length.value, least, message + _doubt(length, least))


def _doubt(figure: Estimate, limit: float) -> str:
    is_close = figure.margin is not None and figure.low < limit < figure.high
    return " The limit is inside the interval, so other prompts could decide otherwise." if is_close else ""
