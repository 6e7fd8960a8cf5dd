"""Run every rule over a config."""

from collections.abc import Collection
from dataclasses import replace

from dflash_core.config.config import Config
from dflash_core.engines.registry import reviewed_engines
from dflash_core.errors import InputError
from dflash_core.families.common.fields import AUX_LAYER_IDS
from dflash_core.families.common.rule_input import RuleInput
from dflash_core.families.reading import read_drafter
from dflash_core.finding import ERROR, NOTE, WARNING, Finding, errors, worst_first
from dflash_core.formatting import join_truncated
from dflash_core.origins import Origin, Provenance
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import Pair
from dflash_core.parsing.jsonfile import JsonFile

UNPROVABLE = (
    "No file proves which layers the drafter reads, its RoPE base, or any mask token, window or causality. "
    "A clean review means that nothing contradicts them; calibration measures them."
)
IDS, SPECULATORS_IDS = "target_layer_ids", ("aux_hidden_state_layer_ids", AUX_LAYER_IDS)


def review_config(pair: Pair, config: Config | None = None) -> list[Finding]:
    """Review `config`; without one, the drafter's own file as it stands, or else the generated config."""
    if not pair.drafter.kind.has_config:
        raise InputError(f"{pair.drafter.checkpoint.name} is an {pair.drafter.kind.label}, which has no config.")
    own_file = None if config else pair.drafter.config
    file = own_file or JsonFile("config.json", (config or generate_config(pair)).document)
    reviewed, drafter = reviewed_engines(), pair.drafter
    if config and config.family is not drafter.family:  # An edit may have named another family's class.
        drafter = read_drafter(drafter.checkpoint, file)
    given = RuleInput(drafter, pair.target, file, {name: each.quantisations for name, each in reviewed.items()})
    findings = [
        replace(_within_knowledge(found, rule.knows, reviewed), fix_origins=_fix_origins(given, found))
        for rule in drafter.family.rules
        for found in rule.check(given)
    ]
    readers = {name for name, engine in reviewed.items() if engine.weight_format == pair.drafter.checkpoint.format}
    if {engine for finding in findings for engine in finding.refused_by} >= readers and not errors(findings):
        findings = [
            replace(f, severity=ERROR) if readers & set(f.refused_by) and f.severity is WARNING else f for f in findings
        ]
    for origin, words in ((Origin.GUESS, "Guessed, not known"), (Origin.TIED, "Tied in calibration, not known")):
        if names := [name for name, source in given.origins.items() if source.origin is origin]:
            findings.append(
                Finding(NOTE, names[0], f"{words}: {join_truncated(names, 12)}.", UNPROVABLE, engines=tuple(reviewed))
            )
    key = next((key for key in SPECULATORS_IDS if key in file.content), SPECULATORS_IDS[0])
    return worst_first([_in_speculators_terms(f, key) for f in findings] if given.is_speculators else findings)


def _within_knowledge(finding: Finding, knows: Collection[str], reviewed: Collection[str]) -> Finding:
    """A fault, found by a rule that does not know an engine, makes that engine's verdict unknown."""
    is_fault = finding.severity is not NOTE or finding.refused_by or finding.unknown_to
    not_known = [engine for engine in reviewed if engine not in knows] if is_fault else []
    return replace(finding, engines=finding.engines or tuple(knows), unknown_to=(*finding.unknown_to, *not_known))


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
    fix = {**finding.fix, key: [i + 1 for i in finding.suggested]} if finding.fix else None
    message = f"{finding.message} (The file's {key} are each one higher than these.)"
    return replace(finding, field=key, message=message, fix=fix)


def fixed(config: Config, finding: Finding) -> Config:
    values = {name: value for name, value in (finding.fix or {}).items() if name not in SPECULATORS_IDS}
    return config.with_values(values, finding.fix_origins)
