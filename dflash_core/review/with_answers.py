"""A review in which engines have answered too. Where one disagrees with our rules, it wins."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from dflash_core.config.config import Config
from dflash_core.families.base.rule_input import RuleInput
from dflash_core.families.gguf.faults import what_to_mend
from dflash_core.finding import NOTE, WARNING, Finding, errors, worst_first
from dflash_core.formatting import join_truncated
from dflash_core.origins import Origin, Provenance
from dflash_core.pair.pair import Pair
from dflash_core.review.answer import Answer
from dflash_core.review.answer_findings import findings_in
from dflash_core.review.review import reviewed
from dflash_core.review.values import review_with_values
from dflash_core.review.verdict import AnsweredBy, State, Verdict, for_engine, verdicts

NOT_HIDDEN = ("architectures", "model_type", "dtype", "tie_word_embeddings", "hidden_act", "max_position_embeddings")
"""Every drafter of a family has the same, or a wrong one cannot go unnoticed."""


@dataclass(frozen=True)
class Review:
    findings: list[Finding]
    verdicts: list[Verdict]
    answers: Mapping[str, Answer]
    origins: Mapping[str, Provenance] = field(default_factory=dict)
    """Those that the reviewed config records."""

    def fields_with(self, origin: Origin) -> list[str]:
        return [name for name, source in self.origins.items() if source.origin is origin]

    def for_engine(self, engine: str | None) -> "Review":
        """Whatever stops that engine is then an error."""
        own = [verdict for verdict in self.verdicts if verdict.engine == engine]
        return replace(self, findings=for_engine(self.findings, engine), verdicts=own) if engine else self

    @property
    def strict_faults(self) -> list[str]:
        """Why a strict check fails. Empty if it passes."""
        unsure = [name for name, each in self.origins.items() if each.origin.is_unsure and name not in NOT_HIDDEN]
        found = {
            "errors or warnings": [each.field for each in self.findings if each.severity is not NOTE],
            "guessed or tied": unsure,
            "unknown verdicts": [each.label for each in self.verdicts if each.state is State.UNKNOWN],
        }
        return [f"{what}: {join_truncated(list(dict.fromkeys(names)), 12)}" for what, names in found.items() if names]


def review_with_answers(pair: Pair, config: Config | None, answers: Mapping[str, Answer]) -> Review:
    """Where an engine has answered, its findings take the place of every fault that its loader could see."""
    findings = review_with_values(pair, config)
    by_rules = verdicts(findings)
    for engine, answer in answers.items():
        if not answer.unknown_because:
            own = _findings_of(engine, answer, reviewed(pair, config))
            findings = [*own, *filter(None, (_overruled(each, engine, own) for each in findings))]
    both = zip(verdicts(findings), by_rules, strict=True)
    judged = [_verdict(new, old, answers.get(new.engine)) for new, old in both]
    origins = reviewed(pair, config).origins if pair.drafter.kind.has_config else {}
    return Review(worst_first(findings), judged, answers, origins)


def _findings_of(engine: str, answer: Answer, given: RuleInput) -> list[Finding]:
    """An answer about a GGUF is about its header. Where an export would change that, a launch asks about the export."""
    is_mended = given.is_gguf and bool(what_to_mend(given.drafter, given.config, given.target))
    return [replace(each, engines=(engine,), mended_by_export=is_mended) for each in findings_in(given, engine, answer)]


def _verdict(verdict: Verdict, by_rules: Verdict, answer: Answer | None) -> Verdict:
    if answer is None:
        return verdict
    if reason := answer.unknown_because:
        return replace(verdict, state=State.UNKNOWN, severity=WARNING, summary=f"Unknown. {reason}", by_rules=by_rules)
    version = answer.version or "(version unknown)"
    return replace(verdict, answered_by=AnsweredBy.ENGINE, version=version, by_rules=by_rules)


def _overruled(finding: Finding, engine: str, own: list[Finding]) -> Finding | None:
    """A rule's finding, without its claim on that engine. One that explains a fault that the engine has too stays."""
    stops = bool(errors(for_engine([finding], engine)))
    is_confirmed = stops and errors(own)
    if engine in finding.unseen_by or not (stops or engine in finding.unknown_to):
        return finding

    def others(engines: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(each for each in engines if each != engine)

    rest = replace(
        finding,
        wrong_on=others(finding.wrong_on),
        refused_by=others(finding.refused_by),
        unknown_to=others(finding.unknown_to),
    )
    if is_confirmed:
        return rest
    return replace(rest, engines=others(finding.engines)) if others(finding.engines) else None
