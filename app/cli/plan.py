"""`plan`."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from dflash_core.errors import InputError
from dflash_core.formatting import human_bytes, plural
from dflash_lens.app.cli import options
from dflash_lens.app.cli.options import Bare, ConfigFile, Drafter, Json, Settings, Target
from dflash_lens.app.cli.output import say, show, show_json, table

if TYPE_CHECKING:
    from dflash_core.plan.cards import Card
    from dflash_core.plan.planner import Plan


def plan(
    drafter: Drafter,
    target: Target,
    gpu_memory_gb: Annotated[float | None, Option(metavar="N", help="Each card's size, as its vendor counts.")] = None,
    card: Annotated[str | None, Option(metavar="NAME", help="Such as H100. With neither, this machine's GPUs.")] = None,
    gpus: Annotated[int | None, Option(min=1, max=64, metavar="N", help="How many cards.")] = None,
    concurrency: options.Concurrency = None,
    context_length: options.ContextLength = None,
    drafts: Annotated[int | None, Option(metavar="N", help="Drafts a step; the block size less one if unset.")] = None,
    tree_budget: Annotated[int | None, Option(metavar="N", help="A DDTree's nodes, on the built-in engine.")] = None,
    dtype: options.DtypeName = "auto",
    kv_cache_dtype: str = "auto",
    memory_share: float | None = None,
    config_file: ConfigFile = None,
    bare: Bare = False,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Say whether a setting fits a card on each engine, and give the command that runs it. Reads headers only."""
    from dflash_core.engines.registry import SERVERS
    from dflash_core.engines.serving import EXPORTED, plan_engines, servers_reading, setting_for
    from dflash_core.pair.export.layouts import Format
    from dflash_core.plan.planner import ARITHMETIC
    from dflash_core.review.servable import servable_name

    cards = _cards(gpu_memory_gb, card, gpus)
    pair = options.load_pair(drafter, target, config_file, bare)
    config = options.load_config(pair, settings)
    setting = setting_for(
        pair,
        config,
        concurrency=concurrency,
        context_length=context_length,
        drafts=drafts,
        tree_budget=tree_budget,
        dtype=dtype,
        kv_cache_dtype=kv_cache_dtype,
        memory_share=memory_share,
    )
    plans = plan_engines(pair, config, setting, cards)
    served = {each.name: None if settings else servable_name(pair, config, each.export_formats[0]) for each in SERVERS}
    for layout, advice in ((Format.DFLASH, "`export` it"), (Format.GGUF, "Export it with `--format gguf`")):
        if unserved := " and ".join(each.label for each in servers_reading(layout) if not served[each.name]):
            say(f"note: {unserved} cannot load this drafter as it is. {advice}, and put that path for {EXPORTED}.")
    if not pair.target.checkpoint.is_gguf:
        say("note: llama.cpp is planned with the target converted to GGUF, unquantised. Name a GGUF for its own size.")
    own_options = [*(["--config", config_file] if config_file else []), *["--bare"] * bare]
    own_options += [word for text in settings or [] for word in ("--set", text)]
    commands = {
        each.engine.name: each.command(served[each.engine.name] or EXPORTED)
        if each.engine.is_server
        else each.command(pair.drafter.checkpoint.location) + own_options
        for each in plans
    }
    if as_json:
        asked = setting.model_dump(include={"concurrency", "context_length", "drafts"})
        engines = {each.engine.name: _as_json(each) | {"command": commands[each.engine.name]} for each in plans}
        show_json({"basis": ARITHMETIC, **asked, "engines": engines})
        return
    show(
        f"{plural(setting.concurrency, 'request')} of {plural(setting.context_length, 'token')} at once, with "
        f"{plural(setting.drafts, 'draft')} a step. {ARITHMETIC}"
    )
    for each in plans:
        show(f"\n{each.engine.label}: {each.answer}. {each.verdict}\n    {shlex.join(commands[each.engine.name])}")
    show("\n" + table([["", *(each.engine.label for each in plans)], *_rows(plans)]))


def _cards(gpu_memory_gb: float | None, name: str | None, count: int | None) -> "list[Card]":
    from dflash_core.measure.gpus import visible_gpus
    from dflash_core.plan.cards import cards_of, copies, named_card, sized_card

    if gpu_memory_gb is not None and name is not None:
        raise InputError("Give the card by --card or by --gpu-memory-gb, not by both.")
    if name is not None:
        return copies(named_card(name), count or 1)
    if gpu_memory_gb is not None:
        return copies(sized_card(gpu_memory_gb), count or 1)
    cards = cards_of(visible_gpus())
    if len(cards) < (count or 1):
        raise InputError(
            f"NVML gives the memory of {plural(len(cards), 'GPU')} here. Name the card with --card or --gpu-memory-gb."
        )
    return sorted(cards, key=lambda card: -card.free_bytes)[:count]


def _as_json(plan: "Plan") -> dict[str, Any]:
    allocation = plan.allocation
    return {
        "fits": plan.fits,
        "need_bytes": plan.need_bytes,
        "usable_bytes": allocation.usable_bytes if allocation else None,
        "gpus": len(allocation.cards) if allocation else None,
        "parts": plan.parts,
        "most_requests": plan.most_requests_by_drafts,
        "verdict": plan.verdict,
    }


def _rows(plans: "list[Plan]") -> list[list[str]]:
    from dflash_core.plan.setting import PART_LABELS

    sizes = [
        [label, *(human_bytes(each.parts[part]) if each.parts else "unknown" for each in plans)]
        for part, label in PART_LABELS.items()
    ]
    most = [each.most_requests_by_drafts for each in plans]
    return sizes + [
        [
            f"Most at once, {plural(drafts, 'draft')}",
            *("unknown" if m[drafts] is None else f"{m[drafts]:,}" for m in most),
        ]
        for drafts in most[0]
    ]
