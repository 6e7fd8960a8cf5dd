"""Rules on the file's syntax, and on its values' types."""

from collections.abc import Iterator
from typing import Any

from dflash_core.families.base.fields import AUX_LAYER_IDS, SIZES, TRANSFORMER_FIELDS, UNUSED_FIELDS
from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.scope import ANY_DRAFTER, MODELLED
from dflash_core.families.engines import (
    AUTHORS,
    PYTORCH_ENGINES,
    PYTORCH_SERVERS,
    SERVER_ENGINES,
)
from dflash_core.families.rules.layers import IDS
from dflash_core.finding import ERROR, NO_LOAD, WARNING, Finding
from dflash_core.formatting import format_value
from dflash_core.parsing.dotted import find, has

BUILT_FROM = (*SIZES, "vocab_size", "draft_vocab_size", "hidden_act", "rope_theta", "layer_types")
CHECKED_BY_TRANSFORMERS = (
    *(each.name for each in (*TRANSFORMER_FIELDS, *UNUSED_FIELDS)), "use_sliding_window", "sliding_window",
)  # fmt: skip


@rule(knows=PYTORCH_ENGINES, understands=ANY_DRAFTER, unseen_by=SERVER_ENGINES)
def parses(given: RuleInput) -> Iterator[Finding]:
    if given.file.quirks:
        message = f"{given.file.name} has {' and '.join(given.file.quirks)}, which a strict JSON parser refuses."
        consequence = "No engine can parse the file. The config that DFlash Lens writes is clean."
        yield Finding(ERROR, "config.json", message, consequence, fix={}, refused_by=PYTORCH_ENGINES)


@rule(knows=PYTORCH_ENGINES, understands=MODELLED)
def values_have_their_types(given: RuleInput) -> Iterator[Finding]:
    for name, message in given.config.unreadable.items():
        fix = given.likeliest_fix(name) if name in given.guesses and name != IDS else None
        if given.proof and name in given.proof.values:
            fix = {name: given.proof.values[name]}
        yield _type_fault(given, name, message, fix)
    for name, place in given.config.nulls.items():
        is_guessed = name in given.guesses and name not in given.config.values
        fix = given.likeliest_fix(name) if is_guessed else {name: given.config.values.get(name)}
        fix = {name: given.known[name][0]} if name in given.known else fix
        yield _type_fault(
            given, name, f"{place} is null, which engines take for the value and not for their default.", fix
        )
    for name, message in given.config.mistyped.items():
        yield _type_fault(given, name, message, {name: given.config[name]})
    for section in ("rope_parameters", "rope_scaling"):
        if has(given.config.document, f"{section}.rope_type") and not find(
            given.config.document, f"{section}.rope_type"
        ):
            fix = {"rope_scaling": None}
            yield Finding(
                ERROR, "rope_scaling", f"{section}.rope_type is null.", NO_LOAD, fix, refused_by=PYTORCH_ENGINES
            )


def _type_fault(given: RuleInput, name: str, message: str, fix: dict[str, Any] | None) -> Finding:
    """transformers checks the types of its own keys, except in the speculators format. Nothing checks the others."""
    if name in BUILT_FROM or (name in CHECKED_BY_TRANSFORMERS and not given.is_speculators):
        return Finding(ERROR, name, message, NO_LOAD, fix, refused_by=PYTORCH_ENGINES)
    consequence = "An engine may fail on it, misread it, or never look at it."
    return Finding(ERROR, name, message, consequence, fix, refused_by=(AUTHORS,), unknown_to=PYTORCH_SERVERS)


@rule(knows=PYTORCH_ENGINES, understands=MODELLED)
def spellings_agree(given: RuleInput) -> Iterator[Finding]:
    for name, places in given.config.places.items():
        if any(value != given.config[name] for value in places.values()) and name != "rope_scaling":
            found = "; ".join(f"{place} is {format_value(find(given.config.document, place))}" for place in places)
            hint = " The aux ids must each be one higher, and they win in vLLM." if AUX_LAYER_IDS in places else ""
            consequence = "Engines and converters that read different keys run different drafters."
            message = f"The config contradicts itself: {found}.{hint}"
            fix = {name: given.config[name]}
            yield Finding(WARNING, name, message, consequence, fix=fix)
