"""Plans for a pair on every engine, as `plan`, `export` and the Config page show them."""

from typing import Any

from dflash_core.config.config import Config
from dflash_core.engines.registry import SERVERS, benchmark_engines
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.errors import InputError
from dflash_core.limits import MAX_DRAFTS, require_block_size
from dflash_core.pair.export.layouts import Format
from dflash_core.pair.pair import Pair
from dflash_core.plan.cards import Card
from dflash_core.plan.methods import drafter_memory, parallel_sizes
from dflash_core.plan.planner import Plan
from dflash_core.plan.setting import USUAL_CONTEXT_LENGTH, Setting
from dflash_core.workload.request import validated

EXPORTED = "EXPORTED_DRAFTER"
"""The placeholder in a command for a drafter that has not been exported yet."""


def longest_context(pair: Pair, config: Config) -> int | None:
    """vLLM refuses a context beyond the target's positions, and SGLang one beyond the drafter's too."""
    return min(filter(None, [pair.target.max_position_embeddings, config["max_position_embeddings"]]), default=None)


def setting_for(pair: Pair, config: Config, **given: Any) -> Setting:
    """The setting to plan for. Any field that is None or missing in `given` takes its usual value."""
    require_block_size(config["block_size"] or 0)
    longest, positions = longest_context(pair, config), pair.target.max_position_embeddings
    usual = {
        "context_length": min(USUAL_CONTEXT_LENGTH, longest or USUAL_CONTEXT_LENGTH),
        "drafts": max(1, min(config.stated.drafts, MAX_DRAFTS)),
        "method": config.family.method,
    }
    setting = validated(Setting, **usual | {name: value for name, value in given.items() if value is not None})
    if positions and setting.context_length > positions:
        raise InputError(f"A context of {setting.context_length:,} is beyond the target's {positions:,} positions.")
    return setting


def plan_engines(pair: Pair, config: Config, setting: Setting, cards: list[Card]) -> list[Plan]:
    """A server takes as many of the cards as divide both models. The built-in engine takes the fewest that it needs."""
    speculator = drafter_memory(pair, config)
    parallel = max(size for size in parallel_sizes(pair.target, config) if size <= len(cards))
    setting = setting.model_copy(update={"tensor_parallel_size": parallel})
    engines = [engine for engine in benchmark_engines().values() if not engine.uses_traces]
    return [Plan(engine, pair.target, speculator, setting, cards) for engine in engines]


def servers_reading(layout: Format) -> list[ServerEngine]:
    return [server for server in SERVERS if layout in server.export_formats]


def commands_for_any_card(
    pair: Pair, setting: Setting, folder: str, layout: Format, port: int | None
) -> list[list[str]]:
    """One command for each server that can read the export at `folder`, which for GGUF is a file."""
    return [
        server.command(pair.target, folder, setting.model_copy(update={"memory_share": server.share_on_any_card}), port)
        for server in servers_reading(layout)
    ]
