"""A designed config as each trainer reads it, and what it will cost."""

from enum import StrEnum
from typing import Any

from dflash_core.designing.design import Design
from dflash_core.export.layouts import Format, formatted
from dflash_core.families.dspark.layout import ANCHOR_FIRST, DSPARK_CLASSES, OWN_FIELDS
from dflash_core.formatting import human_bytes
from dflash_core.hardware.cards import USUAL_CARD, named_card
from dflash_core.hardware.plan.methods import drafter_memory
from dflash_core.hardware.plan.setting import USUAL_CONTEXT_LENGTH
from dflash_core.hardware.plan.training import VALUE_BYTES, training_plan


class Trainer(StrEnum):
    SPECFORGE = "specforge"
    SPECULATORS = "speculators"


HOW_TO_TRAIN = {
    Trainer.SPECFORGE: "Name the file as model.draft_model_config in SpecForge's recipe.",
    Trainer.SPECULATORS: "Save it as config.json in a new folder, and give that to speculators' --from-pretrained.",
}


def for_trainer(design: Design, trainer: Trainer) -> dict[str, Any]:
    """SpecForge has the authors' layout, but its own class for DSpark, whose heads it reads in dflash_config."""
    config = design.config
    if trainer is Trainer.SPECULATORS:
        return formatted(design.pair, config, Format.SPECULATORS)
    if config.family.method != "dspark":
        return config.document
    heads = {each.name: config[each.name] for each in OWN_FIELDS if each.name != ANCHOR_FIRST}
    nested = config.document["dflash_config"] | heads | {"projector_type": "dspark"}
    return config.document | {"architectures": [DSPARK_CLASSES[1]], "dflash_config": nested}


def costs(design: Design) -> dict[str, int]:
    """In bytes, by arithmetic, in 16 bits and at the usual context."""
    tokens, card = USUAL_CONTEXT_LENGTH, named_card(USUAL_CARD)
    caches = drafter_memory(design.pair, design.config).caches
    return {
        "weights": design.parameters * VALUE_BYTES,
        "cache": sum(min(tokens, each.window or tokens) * each.values_per_token() for each in caches) * VALUE_BYTES,
        "training": training_plan(design.config, design.pair.target, tokens, card, tokens).need_bytes,
    }


def cost_text(design: Design) -> str:
    found = {name: human_bytes(size) for name, size in costs(design).items()}
    return (
        f"It has {design.parameters:,} parameters. To serve, it adds {found['weights']} of weights to the target, and "
        f"{found['cache']} of cache for each request of {USUAL_CONTEXT_LENGTH:,} tokens. To train on one card at that "
        f"length, without the target, takes {found['training']}. That is arithmetic, in 16 bits."
    )
