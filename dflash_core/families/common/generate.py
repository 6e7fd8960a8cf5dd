"""A DFlash config's values: what the weights prove, then the drafter's own file, then the target, then guesses."""

from typing import Any

from dflash_core.errors import InputError
from dflash_core.families.common.drafter import DrafterFiles
from dflash_core.families.common.fields import SIZES
from dflash_core.families.common.layout import recorded_origins, with_values
from dflash_core.families.common.releases import Release
from dflash_core.families.dflash.fields import ARCHITECTURES, FIELDS, is_modelled_architecture, usual_architecture
from dflash_core.families.dflash.guesses import guesses
from dflash_core.formatting import format_value, join_truncated
from dflash_core.origins import Origin, Provenance
from dflash_core.target.layer_types import SLIDING
from dflash_core.target.target import Target

Sourced = dict[str, tuple[Any, Provenance]]
# In a complete config, leaving one of these out is itself a statement.
_MEANINGFUL_ABSENCE = ("layer_types", "sliding_window", "is_causal", "rope_scaling", "partial_rotary_factor")


def complete_config(
    drafter: DrafterFiles, target: Target, releases: tuple[Release, ...] | None
) -> tuple[dict[str, Any], dict[str, Provenance]]:
    """The file that the authors' package, vLLM and SGLang all load, with every value's origin."""
    if not drafter.kind.drafts_blocks:
        raise InputError(
            f"{drafter.checkpoint.name} is not a DFlash drafter ({drafter.kind.label}), so has no such config."
        )
    ranked = guesses(drafter, target, releases)
    found: Sourced = {name: (best.value, Provenance(Origin.GUESS, best.reason)) for name, (best, *_) in ranked.items()}
    from_file = _from_file(drafter)
    found |= _from_layout(drafter) | _from_target(target) | from_file | _from_weights(drafter)
    if unknown := [name for name in SIZES if name not in found]:
        source = "Its tensors do not show" if drafter.proof else "Its config does not state"
        raise InputError(f"{drafter.checkpoint.name} cannot be given a config. {source} {join_truncated(unknown, 6)}.")
    slides, source = SLIDING in found["layer_types"][0], found["layer_types"][1].origin
    found["use_sliding_window"] = (slides, Provenance(source, "follows layer_types"))
    if "sliding_window" not in from_file:
        window = next(guess for guess in ranked["sliding_window"] if (guess.value is not None) == slides)
        found["sliding_window"] = (window.value, Provenance(Origin.GUESS, window.reason))
    ordered = {name: found[name] for name in FIELDS if name in found}
    values = dict.fromkeys(drafter.stated.nulls if drafter.stated else ()) | {n: v for n, (v, _) in ordered.items()}
    document = with_values(drafter.stated.document if drafter.stated else {}, values)
    return document, {name: provenance for name, (_, provenance) in ordered.items()}


def known_values(drafter: DrafterFiles, target: Target) -> Sourced:
    """The values that the weights or the target determine."""
    proof = drafter.proof
    proven = {n: (v, Provenance(Origin.WEIGHTS, proof.evidence[n])) for n, v in proof.values.items()} if proof else {}
    return _from_target(target) | proven


def _from_layout(drafter: DrafterFiles) -> Sourced:
    source = Origin.WEIGHTS if drafter.proof else Origin.GUESS
    kind = drafter.kind
    name = usual_architecture(kind)
    return {
        "architectures": ([name], Provenance(Origin.GUESS, f"the usual class of a {kind.label}")),
        "model_type": ("qwen3", Provenance(source, "layers with q_norm and k_norm are Qwen3's")),
        "tie_word_embeddings": (False, Provenance(source, "no tensor serves as both embedding and head")),
    }


def _from_target(target: Target) -> Sourced:
    values = {
        "vocab_size": (target.vocab_size, "the target's vocabulary, whose embedding the drafter shares"),
        "num_target_layers": (target.num_hidden_layers, "the target's num_hidden_layers"),
        "max_position_embeddings": (target.max_position_embeddings, "the target's longest context"),
    }
    fallback = Provenance(Origin.GUESS, "Qwen3Config's default, since the target's files do not state one")
    return {
        name: (value, Provenance(Origin.TARGET, evidence)) if value else (FIELDS[name].absent, fallback)
        for name, (value, evidence) in values.items()
    }


def _from_file(drafter: DrafterFiles) -> Sourced:
    file, stated = drafter.config, drafter.stated
    if file is None or stated is None:
        return {}
    for message in stated.unreadable.values():
        raise InputError(f"In {file.name}, {message}")
    left_out = Provenance(Origin.FILE, f"{file.name} leaves it unset, which engines read as this")
    found = {name: (stated[name], left_out) for name in _MEANINGFUL_ABSENCE if "hidden_size" in stated.values}
    found |= {name: (v, Provenance(Origin.FILE, f"stated in {file.name}")) for name, v in stated.values.items()}
    recorded = recorded_origins(stated)  # A field that was cleared is guessed again.
    return found | {name: (stated[name], recorded[name]) for name in recorded if name in (*found, *_MEANINGFUL_ABSENCE)}


def _from_weights(drafter: DrafterFiles) -> Sourced:
    proof, stated = drafter.proof, drafter.stated.values if drafter.stated else {}
    if proof is None:
        return {}
    named = stated.get("architectures", [""])[0]
    is_kept = named in ARCHITECTURES.get(drafter.kind, ()) or not is_modelled_architecture(named)
    proven = {}
    for name, value in proof.values.items():
        if stated.get(name, value) == value:
            proven[name] = (value, Provenance(Origin.WEIGHTS, proof.evidence[name]))
        elif not (name == "dtype" or (name == "architectures" and is_kept)):  # In these a file may rightly differ.
            evidence = f"{proof.evidence[name]}; the drafter's config says {format_value(stated[name])}"
            proven[name] = (value, Provenance(Origin.WEIGHTS, evidence))
    return proven
