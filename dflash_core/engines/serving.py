"""Plans for a contender on every engine, as `plan`, `export` and the Config page show them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from dflash_core.checkpoint.files import LocalFiles
from dflash_core.checkpoint.gguf_roles import method_in_name
from dflash_core.checkpoint.sources.hub_id import parse_hub_id
from dflash_core.engines.engine import Engine
from dflash_core.engines.llamacpp import CONVERT, CONVERTED_TARGET, LlamaCpp
from dflash_core.engines.registry import ENGINES, SERVERS
from dflash_core.engines.server.engine import UNNAMED_TARGET, ServerEngine
from dflash_core.errors import InputError
from dflash_core.export.layouts import Format
from dflash_core.export.servable import servable_name
from dflash_core.families.mtp.head import Head, own_head
from dflash_core.hardware.cards import Card
from dflash_core.hardware.plan.methods import SpeculatorMemory, contender_memory
from dflash_core.hardware.plan.planner import Plan
from dflash_core.hardware.plan.setting import USUAL_CONTEXT_LENGTH, Setting
from dflash_core.limits import MAX_DRAFTS, require_block_size
from dflash_core.pair.pair import open_model
from dflash_core.runs.contender import Contender, method_inside
from dflash_core.runs.options import validated
from dflash_core.runs.request import Method
from dflash_core.target.target import Target

EXPORTED = "EXPORTED_DRAFTER"
"""The placeholder in a command for a drafter that has not been exported yet."""
PLACEHOLDERS = {
    EXPORTED: "the drafter's path, once it is exported.",
    UNNAMED_TARGET: "the target's folder or Hub id, in safetensors.",
    CONVERTED_TARGET: f"the target as a GGUF on that machine. {CONVERT}",
}
"""What a user must put in place of each."""
WITH_DRAFTER, WITH_MTP, WITH_NEITHER = "drafter", "mtp", "none"
CONTEXT_LABELS = {WITH_DRAFTER: "with this drafter", WITH_MTP: "with MTP", WITH_NEITHER: "with neither"}
MOST_PLANNED_TOKENS = 2**24


def placeholder_notes(commands: Sequence[str]) -> list[str]:
    words = {word for command in commands for word in re.split(r"""[\s"']+""", command)}
    return [f"Replace {name} with {meaning}" for name, meaning in PLACEHOLDERS.items() if name in words]


def setting_for(contender: Contender, **given: Any) -> Setting:
    """The setting to plan for. Any field that is None or missing in `given` takes its usual value."""
    config, positions = contender.config, contender.target.max_position_embeddings
    require_block_size((config and config["block_size"]) or 0)
    # vLLM refuses a context beyond the target's positions, and SGLang one beyond the drafter's too.
    limits = [USUAL_CONTEXT_LENGTH, positions, config["max_position_embeddings"] if config else None]
    usual = {
        "context_length": min(filter(None, limits)),
        "drafts": max(1, min(contender.usual_drafts, MAX_DRAFTS)),
        "method": contender.method.value,
    }
    setting = validated(Setting, **usual | {name: value for name, value in given.items() if value is not None})
    if positions and setting.context_length > positions:
        raise InputError(f"A context of {setting.context_length:,} is beyond the target's {positions:,} positions.")
    return setting


def plan_engines(contender: Contender, setting: Setting, cards: list[Card]) -> list[Plan]:
    """A server takes as many of the cards as it can split over. The built-in engine takes the fewest that it needs."""
    speculator, engines = contender_memory(contender), [each for each in ENGINES.values() if not each.uses_traces]
    plans = [Plan(each, contender.target, speculator, setting, cards, _refusal(each, contender)) for each in engines]
    return [plan.changed(tensor_parallel_size=max(plan.card_counts(len(cards)))) for plan in plans]


def _refusal(engine: Engine, contender: Contender) -> str | None:
    """llama.cpp is planned as if everything were converted, and a config alone as if it had its weights."""
    files = contender.files or contender.target.checkpoint
    is_unconverted = isinstance(engine, LlamaCpp) and contender.head_files and not files.is_gguf
    return None if is_unconverted or not files.headers else engine.why_not(contender)


def longest_contexts(plan: Plan, contender: Contender) -> dict[str, int | None]:
    """The longest context that fits: with this drafter, with MTP and with neither. None where that is unknown.

    What the target does not have is left out. MTP runs at its usual draft length unless it is the contender.
    """
    target, engine = plan.target, ENGINES[plan.engine.name]
    plans = {WITH_MTP if contender.head else WITH_DRAFTER: plan}
    if not contender.head and (mtp := _usual_mtp(target)):
        plans[WITH_MTP] = replace(plan, speculator=contender_memory(mtp), refusal=_refusal(engine, mtp)).changed(
            drafts=mtp.usual_drafts, tree_budget=0
        )
    plain = replace(plan, speculator=SpeculatorMemory(Method.NGRAM), refusal=None)
    plans[WITH_NEITHER] = plain.changed(drafts=0, tree_budget=0)

    def longest(each: Plan) -> int | None:
        config = each.speculator.config
        is_limited = isinstance(engine, ServerEngine) and engine.limits_context_to_drafter
        own_limit = config["max_position_embeddings"] if config and is_limited else None
        limit = min(filter(None, [target.max_position_embeddings, own_limit, MOST_PLANNED_TOKENS]))
        return None if each.why_unknown and not each.obstacle else each.largest("context_length", limit)

    return {name: longest(each) for name, each in plans.items()}


@lru_cache(8)
def _usual_mtp(target: Target) -> Contender | None:
    """The target's own head, or else the `mtp-` file that is published with it."""
    if method_inside(target) is Method.MTP and own_head(target).layers:
        return Contender(Method.MTP, target)
    for location in target.checkpoint.drafters_beside:
        with suppress(InputError):
            if method_in_name(location.rpartition(":")[2]) == Method.MTP:
                return Contender(Method.MTP, target, head_files=open_model(location))
    return None


def context_text(tokens: int | None) -> str:
    return "unknown" if tokens is None else f"{tokens:,}" if tokens else "none"


def servers_reading(layout: Format) -> list[ServerEngine]:
    return [server for server in SERVERS if layout in server.export_formats]


def commands_for_any_card(
    target: Target, setting: Setting, folder: str | None, layout: Format, port: int | None
) -> list[list[str]]:
    """One command for each server that can read the export at `folder`, which for GGUF is a file."""
    return [
        server.command(target, folder, setting.model_copy(update={"memory_share": server.share_on_any_card}), port)
        for server in servers_reading(layout)
    ]


def commands_for_a_graft(target: Target, setting: Setting, folder: str, port: int | None) -> list[list[str]]:
    """`folder` takes the target's place, and need not exist yet."""
    grafted = replace(target, checkpoint=replace(target.checkpoint, location=folder, files=LocalFiles(Path(folder))))
    return commands_for_any_card(grafted, setting, None, Format.DFLASH, port)


def served_name(contender: Contender, layout: Format, is_edited: bool) -> str | None:
    """What a printed command names as the drafter."""
    if contender.drafter:
        return (None if is_edited else servable_name(*contender.drafter, layout)) or EXPORTED
    return served_head(contender.head, layout) if contender.head else None


def served_head(head: Head, layout: Format) -> str | None:
    """What a printed command names as the drafter: nothing for the target's own head, or else its files."""
    if head.is_in_target:
        return None
    files, hub_id = head.checkpoint, parse_hub_id(head.checkpoint.location)
    folder = files.files.local_folder
    if files.is_gguf != (layout is Format.GGUF) or not (files.is_gguf or head.is_assistant):
        return EXPORTED
    if folder:
        return str(folder / files.weight_files[0] if files.is_gguf else folder)
    return hub_id.repo if hub_id and not hub_id.revision and not hub_id.path else EXPORTED
