"""Plans for a pair on every engine, as `plan`, `export` and the Config page show them."""

from typing import Any

from dflash_core.checkpoint.sources.hub_id import parse_hub_id
from dflash_core.config.config import Config
from dflash_core.errors import InputError
from dflash_core.families.dflash.speculators import as_authors_layout
from dflash_core.limits import MAX_DRAFTS, require_block_size
from dflash_core.pair.generate import corrections
from dflash_core.pair.pair import Pair
from dflash_core.plan.cards import Card
from dflash_core.plan.commands import serve_command, serving_method
from dflash_core.plan.methods import dflash, parallel_sizes
from dflash_core.plan.planner import ALLOCATORS, Plan
from dflash_core.plan.setting import USUAL_CONTEXT_LENGTH, Setting
from dflash_core.review.review import review_config
from dflash_core.review.verdict import errors
from dflash_core.workload.request import Engine, validated

EXPORTED = "EXPORTED_DRAFTER"
"""Stands in a command for a folder that is still to be written."""
SGLANG_SHARE_ON_ANY_CARD = 0.85
"""Its own default for a multimodal 27B target on 80 GB, 0.77, leaves barely room for one request."""


def longest_context(pair: Pair, config: Config) -> int | None:
    """vLLM refuses a context beyond the target's positions, and SGLang one beyond the drafter's too."""
    return min(filter(None, [pair.target.max_position_embeddings, config["max_position_embeddings"]]), default=None)


def setting_for(pair: Pair, config: Config, **given: Any) -> Setting:
    """What is None or not `given` takes its usual value."""
    require_block_size(config["block_size"] or 0)
    longest, positions = longest_context(pair, config), pair.target.max_position_embeddings
    usual = {
        "context_length": min(USUAL_CONTEXT_LENGTH, longest or USUAL_CONTEXT_LENGTH),
        "drafts": max(1, min(config.stated.drafts, MAX_DRAFTS)),
        "method": serving_method(config),
    }
    setting = validated(Setting, **usual | {name: value for name, value in given.items() if value is not None})
    if positions and setting.context_length > positions:
        raise InputError(f"A context of {setting.context_length:,} is beyond the target's {positions:,} positions.")
    return setting


def plan_engines(pair: Pair, config: Config, setting: Setting, cards: list[Card]) -> list[Plan]:
    """A server takes as many of the cards as divide both models. The built-in engine takes the fewest that it needs."""
    speculator = dflash(pair, config)
    parallel = max(size for size in parallel_sizes(pair.target, config) if size <= len(cards))
    setting = setting.model_copy(update={"tensor_parallel_size": parallel})
    return [Plan(engine, pair.target, speculator, setting, cards) for engine in ALLOCATORS]


def servable_name(pair: Pair, config: Config) -> str | None:
    """The drafter's folder or Hub id, if both servers can be given that: it has its weights and this very config."""
    checkpoint, file = pair.drafter.checkpoint, pair.drafter.config
    if not checkpoint.headers or file is None or file is not checkpoint.config or file.quirks:
        return None
    has_others = {name for name in checkpoint.files.sizes if name.endswith(".safetensors")} != {
        *checkpoint.weight_files
    }
    if (
        has_others
        or as_authors_layout(file.content) is not file.content
        or corrections(pair, config)
        or errors(review_config(pair))
    ):
        return None
    if checkpoint.files.local_folder:
        return str(checkpoint.files.local_folder)
    hub_id = parse_hub_id(checkpoint.location)
    return hub_id.repo if hub_id and not hub_id.revision and not hub_id.path else None


def command_of(plan: Plan, drafter_folder: str) -> list[str]:
    setting = plan.launch
    if plan.engine.is_server:
        return serve_command(plan.engine, plan.target, drafter_folder, setting)
    options = {"--drafts": setting.drafts, "--tree-budget": setting.tree_budget, "--dtype": setting.dtype}
    flags = [word for flag, value in options.items() if value not in (0, "auto") for word in (flag, str(value))]
    return ["dflash-lens", "bench", drafter_folder, "--target", plan.target.checkpoint.location, *flags]


def commands_for_any_card(
    pair: Pair, setting: Setting, drafter_folder: str, port: int | None
) -> dict[Engine, list[str]]:
    settings = {
        Engine.VLLM: setting,
        Engine.SGLANG: setting.model_copy(update={"memory_share": SGLANG_SHARE_ON_ANY_CARD}),
    }
    return {engine: serve_command(engine, pair.target, drafter_folder, own, port) for engine, own in settings.items()}
