"""Run every rule over a config."""

from dataclasses import replace

from dflash_core.config.config import Config, config_of_file
from dflash_core.errors import InputError
from dflash_core.families.base.family import Rule
from dflash_core.families.base.fields import AUX_LAYER_IDS
from dflash_core.families.base.rule_input import RuleInput
from dflash_core.families.engines import LOADERS
from dflash_core.families.kind import Kind
from dflash_core.families.mtp.head import Head
from dflash_core.families.mtp.rules import review_head
from dflash_core.families.reading import read_drafter
from dflash_core.finding import ERROR, NOTE, WARNING, Finding, errors, worst_first
from dflash_core.formatting import join_truncated
from dflash_core.origins import Origin, Provenance
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import Pair
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.review.verdict import State, for_engine, verdicts

UNPROVABLE = (
    "No file proves which layers the drafter reads, its RoPE base, or any mask token, window or causality. "
    "A clean review means that nothing contradicts them; calibration measures them."
)
IDS, SPECULATORS_IDS = "target_layer_ids", ("aux_hidden_state_layer_ids", AUX_LAYER_IDS)


def reviewed(pair: Pair, config: Config | None = None) -> RuleInput:
    """`config`; without one, the drafter's own file as it stands, or else the generated config."""
    if not pair.drafter.kind.has_config:
        raise InputError(f"{pair.drafter.checkpoint.name} is an {pair.drafter.kind.label}, which has no config.")
    own_file = None if config else pair.drafter.config
    file = own_file or JsonFile("config.json", (config or generate_config(pair)).document)
    drafter = pair.drafter
    if config and config.family is not drafter.family:  # An edit may have named another family's class.
        drafter = read_drafter(drafter.checkpoint, file)
    return RuleInput(drafter, pair.target, file)


def review_config(pair: Pair, config: Config | None = None) -> list[Finding]:
    """Review `config`; without one, the drafter's own file as it stands, or else the generated config."""
    if pair.drafter.kind is Kind.MTP:
        return review_head(Head(pair.drafter.checkpoint, pair.target))
    given = reviewed(pair, config)
    found = _by_rules(given)
    findings = [
        replace(each, fix_origins=_fix_origins(given, each))
        if not each.fix or _fix_is_better(pair, given, each, found)
        else replace(each, fix=None)
        for each in found
    ]
    readers = {
        name for name, engine in LOADERS.items() if engine.weight_format == pair.drafter.checkpoint.served_format
    }
    if {engine for finding in findings for engine in finding.refused_by} >= readers and not errors(findings):
        findings = [
            replace(f, severity=ERROR) if readers & set(f.refused_by) and f.severity is WARNING else f for f in findings
        ]
    for origin, words in ((Origin.GUESS, "Guessed, not known"), (Origin.TIED, "Tied in calibration, not known")):
        if names := [name for name, source in given.origins.items() if source.origin is origin]:
            findings.append(
                Finding(NOTE, names[0], f"{words}: {join_truncated(names, 12)}.", UNPROVABLE, engines=tuple(LOADERS))
            )
    key = next((key for key in SPECULATORS_IDS if key in given.file.content), SPECULATORS_IDS[0])
    return worst_first([_in_speculators_terms(f, key) for f in findings] if given.is_speculators else findings)


def _by_rules(given: RuleInput) -> list[Finding]:
    rules = [rule for rule in given.drafter.family.rules if rule.understands.covers(given.design)]
    return [_within_knowledge(found, rule) for rule in rules for found in rule.check(given)]


def _within_knowledge(finding: Finding, rule: Rule) -> Finding:
    """A fault, found by a rule that does not know an engine, makes that engine's verdict unknown."""
    is_fault = finding.severity is not NOTE or finding.refused_by or finding.unknown_to
    not_known = [engine for engine in LOADERS if engine not in rule.knows] if is_fault else []
    return replace(
        finding,
        engines=finding.engines or rule.knows,
        unknown_to=(*finding.unknown_to, *not_known),
        unseen_by=finding.unseen_by or rule.unseen_by,
    )


def _fix_is_better(pair: Pair, given: RuleInput, finding: Finding, before: list[Finding]) -> bool:
    """Review the result. The finding must be gone, and no engine that ran may stop running, nor a doubt be added."""
    try:
        after = _by_rules(reviewed(pair, fixed(config_of_file(given.file), finding)))
    except InputError:
        return False
    if any((each.field, each.message) == (finding.field, finding.message) for each in after):
        return False
    for old, new in zip(verdicts(before), verdicts(after), strict=True):
        is_named = old.engine in finding.engines
        breaks_it = new.state is State.FAILS and old.state is not State.FAILS
        if breaks_it or (is_named and _fault_count(after, new.engine) > _fault_count(before, old.engine)):
            return False
    return True


def _fault_count(findings: list[Finding], engine: str) -> tuple[int, int]:
    severities = [each.severity for each in for_engine(findings, engine)]
    return severities.count(ERROR), severities.count(WARNING)


def _fix_origins(given: RuleInput, finding: Finding) -> dict[str, Provenance]:
    """The origin of each value that a fix changes: the weights, the target or a guess, but never the user."""
    changed = {
        name: v for name, v in (finding.fix or {}).items() if name in given.config.fields and v != given.config[name]
    }
    known = given.known if changed else {}
    origins = {}
    for name, value in changed.items():
        reasons = (guess.reason for guess in given.guesses.get(name, ()) if guess.value == value)
        guess = Provenance(Origin.GUESS, next(reasons, f"suggested by the review: {finding.message}"))
        origins[name] = known[name][1] if name in known and known[name][0] == value else guess
    return origins


def _in_speculators_terms(finding: Finding, key: str) -> Finding:
    if finding.field != IDS:
        return finding
    higher = [i + 1 for i in finding.suggested or ()] or None
    fix = {**finding.fix, key: higher} if finding.fix else None
    message = f"{finding.message} (The file's {key} are each one higher than these.)"
    return replace(finding, field=key, message=message, fix=fix, likelier=higher)


def fixed(config: Config, finding: Finding) -> Config:
    values = {name: value for name, value in (finding.fix or {}).items() if name not in SPECULATORS_IDS}
    return config.with_values(values, finding.fix_origins)
