"""What a review's findings mean for each engine. It fails closed: what is not shown to load is unknown."""

from dataclasses import dataclass, replace
from enum import StrEnum

from dflash_core.families.engines import LOADERS
from dflash_core.finding import ERROR, WARNING, Finding, Severity, errors, worst_first
from dflash_core.formatting import join_truncated, plural


class State(StrEnum):
    LOADS = "loads"
    FAILS = "fails"
    """It does not run, or runs wrongly."""
    UNKNOWN = "unknown"


class AnsweredBy(StrEnum):
    RULES = "rules"
    ENGINE = "engine"


@dataclass(frozen=True)
class Verdict:
    engine: str
    state: State
    severity: Severity | None
    summary: str
    not_understood: tuple[str, ...] = ()
    """The stored names of the tensors that were not understood."""
    answered_by: AnsweredBy = AnsweredBy.RULES
    version: str = ""
    """Of the install that answered, or else the one that the rules were written from."""
    by_rules: "Verdict | None" = None
    """What the rules alone say, where the engine was asked."""

    @property
    def label(self) -> str:
        return f"{LOADERS[self.engine].label} {self.version}"

    @property
    def source(self) -> str:
        if self.answered_by is AnsweredBy.ENGINE:
            return "by its own loader"
        return "asked, without an answer" if self.by_rules else "by our rules"

    @property
    def dissent(self) -> str | None:
        """The rules' verdict, if the engine was asked and that is another."""
        rules = self.by_rules
        return f"Our rules for {rules.label} say: {rules.summary}" if rules and rules.state is not self.state else None


def for_engine(findings: list[Finding], engine: str) -> list[Finding]:
    """The findings that concern one engine. Whatever stops it from running is an error."""

    def severity(finding: Finding) -> Severity:
        if engine in (*finding.refused_by, *finding.wrong_on):
            return ERROR
        return WARNING if engine in finding.warning_for else finding.severity

    concerning = [replace(f, severity=severity(f)) for f in findings if engine in f.engines]
    open_questions = [f for f in findings if engine in f.unknown_to and engine not in f.engines]
    return worst_first([*concerning, *(replace(f, severity=WARNING) for f in open_questions)])


def verdicts(findings: list[Finding]) -> list[Verdict]:
    return [
        replace(_verdict(engine, for_engine(findings, engine)), version=loader.version)
        for engine, loader in LOADERS.items()
    ]


def _verdict(engine: str, findings: list[Finding]) -> Verdict:
    def named(chosen: list[Finding]) -> str:
        return join_truncated(list(dict.fromkeys(finding.gist or finding.field for finding in chosen)), 3)

    tensors = tuple(name for finding in findings for name in finding.tensors)
    if refusals := [finding for finding in findings if engine in finding.refused_by]:
        return Verdict(engine, State.FAILS, ERROR, f"Does not run: {named(refusals)}", tensors)
    if wrong := [finding for finding in errors(findings) if engine not in finding.unknown_to]:
        return Verdict(engine, State.FAILS, ERROR, f"Runs wrongly: {named(wrong)}", tensors)
    unknowns = [finding for finding in findings if engine in finding.unknown_to]
    if unknowns or not any(finding.accounts_for_weights for finding in findings):
        reason = named(unknowns) or "no rule has checked the weights for this engine"
        return Verdict(engine, State.UNKNOWN, WARNING, f"Unknown: {reason}", tensors)
    if doubts := [finding for finding in findings if finding.severity is WARNING]:
        return Verdict(engine, State.LOADS, WARNING, f"Loads, with {plural(len(doubts), 'warning')}")
    return Verdict(engine, State.LOADS, None, "Loads")
