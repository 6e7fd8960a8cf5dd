"""Pass or fail for a pipeline. A figure that was not measured never passes."""

import math
from dataclasses import dataclass

from dflash_core.errors import InputError
from dflash_core.intervals import Estimate
from dflash_core.jobs.comparison import Measured, paired_change
from dflash_core.workload.request import BenchRequest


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
    reference: Measured | None = None
    max_drop_percent: float | None = None

    def require_usable(self, request: BenchRequest) -> None:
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
        if not (theirs := reference.by_prompt(reference.judged.variant) if reference.judged else {}):
            raise InputError(
                f"{reference.title} has no acceptance counts for single prompts, so nothing can be paired."
            )
        if theirs.keys().isdisjoint(prompt.key for prompt in request.prompts):
            raise InputError(f"{reference.title} has none of these prompts. Give both runs the same --prompts.")

    def judge(self, measured: Measured) -> list[GateResult]:
        results = []
        if self.min_acceptance_length is not None:
            results.append(_minimum(measured, self.min_acceptance_length))
        if self.reference is not None and self.max_drop_percent is not None:
            results.append(_drop(measured, self.reference, self.max_drop_percent))
        return results


def _minimum(measured: Measured, least: float) -> GateResult:
    gate, judged = "min_acceptance_length", measured.judged
    if judged is None or (length := judged.acceptance_length) is None:
        return GateResult(gate, False, None, least, "Acceptance length was not measured.")
    message = f"Acceptance length is {length.text()} ({judged.variant.label}), and must be at least {least:g}."
    return GateResult(gate, length.value >= least, length.value, least, message + _doubt(length, least))


def _drop(measured: Measured, reference: Measured, most_percent: float) -> GateResult:
    gate = "max_drop"
    if (paired := paired_change(measured, reference)) is None:
        message = f"No prompt has acceptance counts in both this run and {reference.title}."
        return GateResult(gate, False, None, most_percent, message)
    drop = round(-100 * paired.change.value, 9) + 0.0  # Rounding must not fail a drop that equals the limit.
    message = f"{paired.text} The drop may be at most {most_percent:g}%.{_doubt(paired.change, -most_percent / 100)}"
    return GateResult(gate, drop <= most_percent, drop, most_percent, message)


def _doubt(figure: Estimate, limit: float) -> str:
    is_close = figure.margin is not None and figure.low < limit < figure.high
    return " The limit is inside the interval, so other prompts could decide otherwise." if is_close else ""
