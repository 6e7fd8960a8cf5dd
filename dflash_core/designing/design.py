"""From a target and a few choices to a complete config, with the reason for each value."""

import re
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.config.config import Config, config_of_document
from dflash_core.describe.profile import parameter_count
from dflash_core.designing.sizes import MLP_STEP, usual_sizes
from dflash_core.errors import InputError
from dflash_core.families.base.generate import guesses
from dflash_core.families.base.guesses import Guess
from dflash_core.families.kind import kind_of
from dflash_core.families.reading import read_drafter
from dflash_core.families.registry import FAMILIES
from dflash_core.formatting import format_value, human_count
from dflash_core.pair.examples import NoFiles
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import Pair
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.runs.options import given_options, validated
from dflash_core.target.target import Target

FamilyName = Literal["dflash", "dspark", "eagle3"]
MOST_LAYERS = 64
IDS, LAYERS, MLP = "target_layer_ids", "num_hidden_layers", "intermediate_size"
CHOSEN = "your choice"


class Choices(BaseModel, frozen=True, defer_build=True):
    """None leaves a size to the release or the convention."""

    family: FamilyName = "dflash"
    layers: int | None = Field(default=None, ge=1, le=MOST_LAYERS)
    taps: int | None = Field(default=None, ge=1)
    parameters: int | None = Field(default=None, ge=1)
    """A budget. It sets the number of layers, or the MLP's width where that number is given or one is too many."""


@dataclass(frozen=True)
class Design:
    pair: Pair
    """Its drafter is this config alone."""
    config: Config
    """It records no origins: whatever a drafter is trained with is true of it."""
    reasons: dict[str, str]

    @property
    def parameters(self) -> int:
        return parameter_count(self.config.stated)


def choices_of(family: str | None, layers: int | None, taps: int | None, parameters: int | str | None) -> Choices:
    budget = _parse_budget(parameters) if isinstance(parameters, str) else parameters
    family = family and family.lower().replace("-", "")
    return validated(Choices, **given_options({"family": family, "layers": layers, "taps": taps, "parameters": budget}))


def _parse_budget(text: str) -> int:
    """Such as 500M, 1.5B or 1,730,213,120."""
    found = re.fullmatch(
        r"(\d{1,15}(?:\.\d+)?(?:E\d\d?)?) ?([KMB]?)", re.sub(r"[,_](?=\d{3})", "", text.strip().upper())
    )
    if not found:
        raise InputError(f"A budget is a number such as 500M or 1.5B, not {format_value(text, 40)}.", "--parameters")
    return round(float(found[1]) * {"": 1, "K": 1e3, "M": 1e6, "B": 1e9}[found[2]])


def design_for(target: Target, choices: Choices, edits: Mapping[str, Any] | None = None) -> Design:
    """`edits` are fields by name, which are set last."""
    if kind_of(target.checkpoint).is_drafter:
        raise InputError(f"{target.checkpoint.name} is itself a drafter. Give the model that it is to draft for.")
    sizes, is_eagle3 = usual_sizes(target, choices.family), choices.family == "eagle3"
    if is_eagle3 and (choices.layers not in (None, 1) or choices.taps not in (None, sizes["taps"].value)):
        raise InputError("EAGLE-3 has one layer and three taps in both trainers. Leave those out, or choose DFlash.")
    if (choices.taps or 0) > target.num_hidden_layers:
        raise InputError(f"The target has {target.num_hidden_layers} layers to tap, not {choices.taps}.", "--taps")
    chosen = {LAYERS: choices.layers, "taps": choices.taps}
    sizes |= {name: Guess(value, CHOSEN) for name, value in chosen.items() if value}
    if choices.parameters:
        sizes = _within_budget(target, choices, sizes, has_fixed_depth=is_eagle3 or bool(choices.layers))
    found = _design(target, choices.family, sizes)
    if not edits:
        return found
    edited = found.config.with_values(edits)
    reasons = found.reasons | {name: CHOSEN for name, source in edited.origins.items() if source.origin == "edited"}
    return Design(_pair(target, edited.settings), config_of_document(edited.settings), reasons)


def _within_budget(
    target: Target, choices: Choices, sizes: dict[str, Guess], has_fixed_depth: bool
) -> dict[str, Guess]:
    budget = choices.parameters or 0
    reason = f"the most that a budget of {human_count(budget)} parameters allows"

    def most(name: str, values: range, given: dict[str, Guess]) -> dict[str, Guess] | None:
        def count(value: int) -> int:
            return _design(target, choices.family, given | {name: Guess(value, "")}).parameters

        fitting = bisect_right(values, budget, key=count)
        return given | {name: Guess(values[fitting - 1], reason)} if fitting else None

    if not has_fixed_depth:
        if deepest := most(LAYERS, range(1, MOST_LAYERS + 1), sizes):
            return deepest
        sizes = sizes | {LAYERS: Guess(1, reason)}
    if _design(target, choices.family, sizes).parameters <= budget:
        return sizes
    if narrower := most(MLP, range(MLP_STEP, sizes[MLP].value, MLP_STEP), sizes):
        return narrower
    least = _design(target, choices.family, sizes | {MLP: Guess(MLP_STEP, "")}).parameters
    raise InputError(
        f"A budget of {human_count(budget)} is too small: with these layers and taps, even the narrowest MLP gives "
        f"{least:,} parameters.",
        "--parameters",
    )


def _design(target: Target, method: str, sizes: dict[str, Guess]) -> Design:
    family = next(each for each in FAMILIES if each.method == method)
    values = _of_family(target, method) | {name: each for name, each in sizes.items() if name != "taps"}
    values["architectures"] = Guess([family.architectures(family.kinds[0])[0]], "the class that engines load")

    def stating(more: Mapping[str, Any]) -> Pair:
        return _pair(target, family.layout.with_values({}, {n: each.value for n, each in values.items()} | dict(more)))

    unsettled = stating({IDS: list(range(sizes["taps"].value))})  # Guesses need only the number of taps.
    values |= {name: ranked[0] for name, ranked in guesses(unsettled.drafter, target).items()}
    config = generate_config(stating({}))
    reasons = {name: source.evidence for name, source in config.origins.items()}
    reasons |= {name: each.reason.removesuffix("; shapes cannot show a window") for name, each in values.items()}
    shown = {
        name: reasons[name] for name, source in config.origins.items() if name in values or source.origin == "target"
    }
    return Design(_pair(target, config.settings), config_of_document(config.settings), shown)


def _of_family(target: Target, method: str) -> dict[str, Guess]:
    usual = "the default of speculators"
    if method == "dspark":
        heads = {"markov_rank": 256, "markov_head_type": "vanilla"}
        heads |= {"enable_confidence_head": True, "confidence_head_with_markov": True}
        return {name: Guess(value, usual) for name, value in heads.items()}
    if method == "eagle3":
        return {"draft_vocab_size": Guess(target.vocab_size, "the whole vocabulary, which needs no map of tokens")}
    return {}


def _pair(target: Target, document: dict[str, Any]) -> Pair:
    file = JsonFile("config.json", document)
    config_alone = Checkpoint("config.json", "config.json", NoFiles(), (), file)
    return Pair(read_drafter(config_alone), target)
