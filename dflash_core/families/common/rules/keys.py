"""Rules on the file's syntax, and on its values' types."""

from collections.abc import Iterator

from dflash_core.families.common.fields import AUX_LAYER_IDS
from dflash_core.families.common.rule_input import RuleInput, rule
from dflash_core.families.engine_names import PYTORCH_ENGINES
from dflash_core.finding import ERROR, NO_LOAD, WARNING, Finding
from dflash_core.formatting import format_value
from dflash_core.parsing.dotted import find


@rule(knows=PYTORCH_ENGINES)
def parses(given: RuleInput) -> Iterator[Finding]:
    if given.file.quirks:
        message = f"{given.file.name} has {' and '.join(given.file.quirks)}, which a strict JSON parser refuses."
        consequence = "No engine can parse the file. The config that DFlash Lens writes is clean."
        yield Finding(ERROR, "config.json", message, consequence, fix={}, refused_by=PYTORCH_ENGINES)


@rule(knows=PYTORCH_ENGINES)
def values_have_their_types(given: RuleInput) -> Iterator[Finding]:
    for name, message in given.config.unreadable.items():
        fix = given.likeliest_fix(name) if name in given.guesses else None
        if given.proof and name in given.proof.values:
            fix = {name: given.proof.values[name]}
        yield Finding(ERROR, name, message, NO_LOAD, fix=fix, refused_by=PYTORCH_ENGINES)
    for name, place in given.config.nulls.items():
        fix = given.likeliest_fix(name) if name in given.guesses else {name: given.config.values.get(name)}
        fix = {name: given.known[name][0]} if name in given.known else fix
        consequence = "Engines take null for the value, not for their default, and fail on it."
        yield Finding(ERROR, name, f"{place} is null.", consequence, fix=fix, refused_by=PYTORCH_ENGINES)
    for name, message in given.config.mistyped.items():
        consequence = "Engines do not convert types: they fail on it, or misread it."
        yield Finding(ERROR, name, message, consequence, fix={name: given.config[name]}, refused_by=PYTORCH_ENGINES)


@rule(knows=PYTORCH_ENGINES)
def spellings_agree(given: RuleInput) -> Iterator[Finding]:
    for name, places in given.config.places.items():
        if any(value != given.config[name] for value in places.values()) and name != "rope_scaling":
            found = "; ".join(f"{place} is {format_value(find(given.config.document, place))}" for place in places)
            hint = " The aux ids must each be one higher, and they win in vLLM." if AUX_LAYER_IDS in places else ""
            consequence = "Engines and converters that read different keys run different drafters."
            yield Finding(
                WARNING,
                name,
                f"The config contradicts itself: {found}.{hint}",
                consequence,
                fix={name: given.config[name]},
            )
