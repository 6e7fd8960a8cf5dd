"""A config's values: what the weights prove, then the drafter's own file, then the target, then guesses."""

from typing import Any

from dflash_core.errors import InputError
from dflash_core.families.common.drafter import DrafterFiles
from dflash_core.families.common.fields import SIZES
from dflash_core.families.common.guesses import guesses
from dflash_core.families.common.layout import recorded_origins
from dflash_core.families.common.releases import Release
from dflash_core.formatting import format_value, join_truncated
from dflash_core.origins import Origin, Provenance
from dflash_core.target.target import Target

Sourced = dict[str, tuple[Any, Provenance]]


def complete_config(
    drafter: DrafterFiles, target: Target, releases: tuple[Release, ...] | None
) -> tuple[dict[str, Any], dict[str, Provenance]]:
    """The file that every engine of the family loads, with every value's origin."""
    if not drafter.kind.has_config:
        raise InputError(
            f"{drafter.checkpoint.name} is an {drafter.kind.label}, whose settings are its target's. It is run from "
            "the target that holds it, with the method mtp."
        )
    family, ranked = drafter.family, guesses(drafter, target, releases)
    found: Sourced = {name: (best.value, Provenance(Origin.GUESS, best.reason)) for name, (best, *_) in ranked.items()}
    from_file = _from_file(drafter)
    found |= family.usual_values(drafter) | _from_target(drafter, target) | from_file | _from_weights(drafter)
    if unknown := [name for name in SIZES if name not in found]:
        source = "Its tensors do not show" if drafter.proof else "Its config does not state"
        raise InputError(f"{drafter.checkpoint.name} cannot be given a config. {source} {join_truncated(unknown, 6)}.")
    found |= family.dependent_values(found, from_file, ranked)
    ordered = {name: found[name] for name in family.layout.fields if name in found}
    values = dict.fromkeys(drafter.stated.nulls if drafter.stated else ()) | {n: v for n, (v, _) in ordered.items()}
    document = family.layout.with_values(drafter.stated.document if drafter.stated else {}, values)
    return document, {name: provenance for name, (_, provenance) in ordered.items()}


def known_values(drafter: DrafterFiles, target: Target) -> Sourced:
    """The values that the weights or the target determine."""
    proof = drafter.proof
    proven = {n: (v, Provenance(Origin.WEIGHTS, proof.evidence[n])) for n, v in proof.values.items()} if proof else {}
    return _from_target(drafter, target) | proven


def _from_target(drafter: DrafterFiles, target: Target) -> Sourced:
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
        if name in fields
    }


def _from_file(drafter: DrafterFiles) -> Sourced:
    file, stated = drafter.config, drafter.stated
    if file is None or stated is None:
        return {}
    for message in stated.unreadable.values():
        raise InputError(f"In {file.name}, {message}")
    meaningful = stated.layout.meaningful_absence
    left_out = Provenance(Origin.FILE, f"{file.name} leaves it unset, which engines read as this")
    found = {name: (stated[name], left_out) for name in meaningful if "hidden_size" in stated.values}
    found |= {name: (v, Provenance(Origin.FILE, f"stated in {file.name}")) for name, v in stated.values.items()}
    recorded = recorded_origins(stated)  # A field that was cleared is guessed again.
    return found | {name: (stated[name], recorded[name]) for name in recorded if name in (*found, *meaningful)}


def _from_weights(drafter: DrafterFiles) -> Sourced:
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
