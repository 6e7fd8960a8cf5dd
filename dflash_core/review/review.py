"""Run every rule over a config, and judge it for each engine."""

from dataclasses import dataclass, replace

from dflash_core.checkpoint.jsonfile import JsonFile
from dflash_core.errors import InputError
from dflash_core.pair.config import Config, Origin
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import Pair
from dflash_core.review import rules  # noqa: F401
from dflash_core.review.finding import ALL, ENGINE_LABELS, ERROR, NOTE, WARNING, Finding, Severity
from dflash_core.review.subject import RULES, Subject
from dflash_core.units import plural, some

UNPROVABLE = (
    "No file proves which layers the drafter reads, its mask token, RoPE base, window or causality. "
    "A clean review means that nothing contradicts them; calibration measures them."
)
IDS, SPECULATORS_IDS = "target_layer_ids", "aux_hidden_state_layer_ids"


@dataclass(frozen=True)
class Verdict:
    engine: str
    severity: Severity | None
    summary: str

    @property
    def label(self) -> str:
        return ENGINE_LABELS[self.engine]


def review_config(pair: Pair, config: Config | None = None) -> list[Finding]:
    """Review `config`; without one, the drafter's own file as it stands, or else the generated config."""
    if not pair.drafter.kind.drafts_blocks:
        raise InputError(f"{pair.drafter.checkpoint.name} is not a DFlash drafter ({pair.drafter.kind.label}).")
    if config is None and pair.drafter.config:
        subject = Subject(pair, pair.drafter.config, frozenset())
        findings = _findings(subject)
        return [_in_speculators_terms(finding) for finding in findings] if subject.is_speculators else findings
    config = config or generate_config(pair)
    measured = frozenset(name for name, source in config.origins.items() if source.origin is Origin.MEASURED)
    findings = _findings(Subject(pair, JsonFile("config.json", config.document), measured))
    if config.guessed:
        findings.append(
            Finding(NOTE, config.guessed[0], f"Guessed, not known: {some(config.guessed, 12)}.", UNPROVABLE)
        )
    return findings


def _findings(subject: Subject) -> list[Finding]:
    findings = [finding for rule in RULES for finding in rule(subject)]
    if {engine for finding in findings for engine in finding.refused_by} == set(ALL) and not errors(findings):
        findings = [replace(f, severity=ERROR) if f.refused_by and f.severity is WARNING else f for f in findings]
    return _worst_first(findings)


def _worst_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: list(Severity).index(finding.severity))


def _in_speculators_terms(finding: Finding) -> Finding:
    if finding.field != IDS:
        return finding
    fix = {**finding.fix, SPECULATORS_IDS: [i + 1 for i in finding.suggested]} if finding.fix else None
    message = f"{finding.message} (The file's {SPECULATORS_IDS} are each one higher than these.)"
    return replace(finding, field=SPECULATORS_IDS, message=message, fix=fix)


def fixed(config: Config, finding: Finding) -> Config:
    return config.with_values({name: v for name, v in (finding.fix or {}).items() if name != SPECULATORS_IDS})


def errors(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity is ERROR]


def for_engine(findings: list[Finding], engine: str) -> list[Finding]:
    """The findings that concern one engine. Whatever stops it from running is an error."""
    concerning = [finding for finding in findings if engine in finding.engines]
    return _worst_first([replace(f, severity=ERROR) if engine in f.refused_by else f for f in concerning])


def verdicts(findings: list[Finding]) -> list[Verdict]:
    return [_verdict(engine, for_engine(findings, engine)) for engine in ALL]


def _verdict(engine: str, findings: list[Finding]) -> Verdict:
    def fields(chosen: list[Finding]) -> str:
        return some(list(dict.fromkeys(finding.gist or finding.field for finding in chosen)), 3)

    if refusals := [finding for finding in findings if engine in finding.refused_by]:
        return Verdict(engine, ERROR, f"Does not run: {fields(refusals)}")
    if wrong := errors(findings):
        return Verdict(engine, ERROR, f"Runs wrongly: {fields(wrong)}")
    if doubts := [finding for finding in findings if finding.severity is WARNING]:
        return Verdict(engine, WARNING, f"Loads, with {plural(len(doubts), 'warning')}")
    return Verdict(engine, None, "Loads")
