"""A config's values: what the weights prove, then the drafter's own file, then the target, then guesses."""

from dataclasses import replace
from typing import Any

from dflash_core.errors import InputError
from dflash_core.families.base.family import Drafter
from dflash_core.families.base.fields import SIZES
from dflash_core.families.base.guesses import Guess, Release
from dflash_core.families.base.layout import StatedConfig, recorded_origins
from dflash_core.families.base.measured import holding_origins
from dflash_core.formatting import format_value, join_truncated
from dflash_core.origins import Origin, Provenance, Sourced
from dflash_core.target.target import Target


def complete_config(
    drafter: Drafter, target: Target, releases: tuple[Release, ...] | None
) -> tuple[dict[str, Any], dict[str, Provenance]]:
    """The file that every engine of the family loads, with every value's origin.

    The config of a drafter that is not modelled comes back as it is.
    """
    if not drafter.kind.has_config:
        raise InputError(
            f"{drafter.checkpoint.name} is an {drafter.kind.label}, whose settings are its target's. It has no "
            "config to generate, edit or calibrate."
        )
    drafter = replace(drafter, config=drafter.recorded) if drafter.recorded else drafter
    family, stated = drafter.family, _stated(drafter, target)
    if drafter.config and stated and not family.design(drafter, stated).is_modelled:
        as_written = Provenance(Origin.FILE, f"stated in {drafter.config.name}")
        return drafter.config.content, dict.fromkeys(stated.values, as_written)
    ranked = guesses(drafter, target, releases)
    found: Sourced = {name: (best.value, Provenance(Origin.GUESS, best.reason)) for name, (best, *_) in ranked.items()}
    from_file = _from_file(drafter, target)
    found |= family.usual_values(drafter) | _from_target(drafter, target) | from_file | _from_weights(drafter)
    if unknown := [name for name in SIZES if name not in found]:
        source = "Its tensors do not show" if drafter.proof else "Its config does not state"
        raise InputError(f"{drafter.checkpoint.name} cannot be given a config. {source} {join_truncated(unknown, 6)}.")
    found |= family.dependent_values(found, from_file, ranked)
    ordered = {name: found[name] for name in family.layout.fields if name in found}
    values = dict.fromkeys(stated.nulls if stated else ()) | {n: v for n, (v, _) in ordered.items()}
    document = family.layout.with_values(stated.document if stated else {}, values)
    return document, {name: provenance for name, (_, provenance) in ordered.items()}


def _stated(drafter: Drafter, target: Target) -> StatedConfig | None:
    return drafter.family.read_beside(drafter.config.content, target) if drafter.config else None


def known_values(drafter: Drafter, target: Target) -> Sourced:
    """The values that the weights or the target determine."""
    proof = drafter.proof
    proven = {n: (v, Provenance(Origin.WEIGHTS, proof.evidence[n])) for n, v in proof.values.items()} if proof else {}
    return _from_target(drafter, target) | proven


def _from_target(drafter: Drafter, target: Target) -> Sourced:
    values = {
        "vocab_size": (target.vocab_size, "the target's vocabulary, whose embedding the drafter shares"),
        "num_target_layers": (target.num_hidden_layers, "the target's num_hidden_layers"),
        "max_position_embeddings": (target.max_position_embeddings, "the target's longest context"),
    }
    fields = drafter.family.layout.fields
    fallback = Provenance(Origin.GUESS, "transformers' default, since the target's files do not state one")
    return {
        name: (value, Provenance(Origin.TARGET, evidence)) if value else (fields[name].absent, fallback)
        for name, (value, evidence) in values.items()
        if name in fields and not fields[name].optional
    }


def _from_file(drafter: Drafter, target: Target) -> Sourced:
    file, stated = drafter.config, _stated(drafter, target)
    if file is None or stated is None:
        return {}
    for message in stated.unreadable.values():
        raise InputError(f"In {file.name}, {message}")
    meaningful = stated.layout.meaningful_absence
    left_out = Provenance(Origin.FILE, f"{file.name} leaves it unset, which engines read as this")
    is_complete = "hidden_size" in stated.values and not stated.values.keys() <= {*SIZES, "vocab_size"}
    found = {name: (stated[name], left_out) for name in meaningful if is_complete}
    found |= {name: (v, Provenance(Origin.FILE, f"stated in {file.name}")) for name, v in stated.values.items()}
    recorded = holding_origins(recorded_origins(stated), drafter.checkpoint, target)
    # A field that was cleared is guessed again.
    return found | {name: (stated[name], recorded[name]) for name in recorded if name in (*found, *meaningful)}


def _from_weights(drafter: Drafter) -> Sourced:
    proof, stated = drafter.proof, drafter.stated.values if drafter.stated else {}
    if proof is None:
        return {}
    named, family = stated.get("architectures", [""])[0], drafter.family
    is_wrong_class = family.is_wrong_architecture(named, drafter.kind)
    proven = {}
    for name, value in proof.values.items():
        if stated.get(name, value) == value:
            proven[name] = (value, Provenance(Origin.WEIGHTS, proof.evidence[name]))
        elif is_wrong_class if name == "architectures" else not family.layout.fields[name].may_differ:
            evidence = f"{proof.evidence[name]}; the drafter's config says {format_value(stated[name])}"
            proven[name] = (value, Provenance(Origin.WEIGHTS, evidence))
    return proven


def guesses(drafter: Drafter, target: Target, releases: tuple[Release, ...] | None = None) -> dict[str, list[Guess]]:
    """For each hidden field, its candidates, likeliest first. Pass `releases=()` for conventions alone."""
    ranked: dict[str, list[Guess]] = {}
    published = [
        (name, Guess(value, f"the value of a release with these shapes: {release.name} ({release.source})"))
        for release in drafter.family.releases(drafter, target, releases)
        for name, value in release.settings.items()
    ]
    usual = [(name, guess) for name, found in drafter.family.conventions(drafter, target).items() for guess in found]
    for name, guess in (*published, *usual):
        if name == "mask_token_id" and target.tokens.is_bos_eos_or_pad(guess.value):
            continue
        if all(guess.value != earlier.value for earlier in ranked.setdefault(name, [])):
            ranked[name].append(guess)
    return ranked
