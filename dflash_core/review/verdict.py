"""What a review's findings mean for each engine. It fails closed: what is not shown to load is unknown."""

from dataclasses import dataclass, replace
from enum import StrEnum

from dflash_core.engines.registry import reviewed_engines
from dflash_core.finding import ERROR, WARNING, Finding, Severity, errors, worst_first
from dflash_core.formatting import join_truncated, plural


class State(StrEnum):
    LOADS = "loads"
    FAILS = "fails"
    """It does not run, or runs wrongly."""
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Verdict:
    engine: str
    state: State
    severity: Severity | None
    summary: str
    not_understood: tuple[str, ...] = ()
    """The stored names of the tensors that were not understood."""

    @property
    def label(self) -> str:
        return reviewed_engines()[self.engine].review_label


def for_engine(findings: list[Finding], engine: str) -> list[Finding]:
    """The findings that concern one engine. Whatever stops it from running is an error."""

    def severity(finding: Finding) -> Severity:
        return ERROR if engine in finding.refused_by else WARNING if engine in finding.warning_for else finding.severity

    concerning = [replace(f, severity=severity(f)) for f in findings if engine in f.engines]
    open_questions = [f for f in findings if engine in f.unknown_to and engine not in f.engines]
    return worst_first([*concerning, *(replace(f, severity=WARNING) for f in open_questions)])


def verdicts(findings: list[Finding]) -> list[Verdict]:
    return [_verdict(engine, for_engine(findings, engine)) for engine in reviewed_engines()]


def _verdict(engine: str, findings: list[Finding]) -> Verdict:
    def named(chosen: list[Finding]) -> str:
        return join_truncated(list(dict.fromkeys(finding.gist or finding.field for finding in chosen)), 3)

    tensors = tuple(name for finding in findings for name in finding.tensors)
    if refusals := [finding for finding in findings if engine in finding.refused_by]:
        return Verdict(engine, State.FAILS, ERROR, f"Does not run: {named(refusals)}", tensors)
    if wrong := errors(findings):
        return Verdict(engine, State.FAILS, ERROR, f"Runs wrongly: {named(wrong)}", tensors)
    unknowns = [finding for finding in findings if engine in finding.unknown_to]
    if unknowns or not any(finding.accounts_for_weights for finding in findings):
        reason = named(unknowns) or "no rule has checked the weights for this engine"
        return Verdict(engine, State.UNKNOWN, WARNING, f"Unknown: {reason}", tensors)
    if doubts := [finding for finding in findings if finding.severity is WARNING]:
        return Verdict(engine, State.LOADS, WARNING, f"Loads, with {plural(len(doubts), 'warning')}")
    return Verdict(engine, State.LOADS, None, "Loads")
