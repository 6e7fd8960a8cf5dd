"""`plan`."""

import shlex
from typing import Annotated, Any

from typer import Exit, Option

from dflash_core.engines.registry import SERVERS, engine_named
from dflash_core.engines.serving import (
    CONTEXT_LABELS,
    EXPORTED,
    context_text,
    longest_contexts,
    plan_engines,
    served_name,
    servers_reading,
    setting_for,
)
from dflash_core.errors import InputError
from dflash_core.export.layouts import Format
from dflash_core.families.mtp.rules import review_head
from dflash_core.finding import errors, said
from dflash_core.formatting import human_bytes, plural
from dflash_core.hardware.cards import given_cards, own_cards
from dflash_core.hardware.plan.planner import ARITHMETIC, Plan
from dflash_core.hardware.plan.setting import PART_LABELS
from dflash_core.hardware.plan.training import TrainingPlan, training_plan
from dflash_core.runs.contender import Contender, targets_own
from dflash_core.runs.request import Method
from dflash_lens.app.cli import options
from dflash_lens.app.cli.options import (
    ConfigFlags,
    DrafterIfAny,
    Json,
    OwnMethod,
    Target,
    require_method_of,
    target_alone,
)
from dflash_lens.app.cli.output import say, show, show_json, table


def plan(
    target: Target,
    given: ConfigFlags,
    drafter: DrafterIfAny = None,
    method: OwnMethod = None,
    gpu_memory_gb: options.CardSize = None,
    card: options.CardName = None,
    gpus: options.CardCount = None,
    concurrency: options.Concurrency = None,
    context_length: options.ContextLength = None,
    drafts: Annotated[int | None, Option(metavar="N", help="Drafts a step; the block size less one if unset.")] = None,
    tree_budget: Annotated[int | None, Option(metavar="N", help="A DDTree's nodes, on the built-in engine.")] = None,
    dtype: options.DtypeName = "auto",
    kv_cache_dtype: Annotated[str, Option(metavar="NAME", help="Such as fp8, or llama.cpp's q8_0.")] = "auto",
    memory_share: Annotated[float | None, Option(metavar="X", help="Of each card, for a server to take.")] = None,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 unless the setting is shown to fit.")] = False,
    engine: Annotated[
        str | None, Option(metavar="NAME", help="The one that --strict judges. Unset, any server may fit.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say whether a setting fits a card on each engine, and give the command that runs it.

    If it does not fit, it says what would. It reads headers only.
    """
    cards, judged = given_cards(card, gpu_memory_gb, gpus) or own_cards(None), engine_named(engine) if engine else None
    if drafter:
        require_method_of(pair := given.pair(drafter, target), method)
        contender = Contender.of(pair, given.config_if_any(pair))
    else:
        contender = targets_own(target_alone(target, method, given), Method(str(method).lower()))
    if contender.head and not contender.head.layers:
        raise InputError(said(errors(review_head(contender.head))))
    setting = setting_for(
        contender,
        concurrency=concurrency,
        context_length=context_length,
        drafts=drafts,
        tree_budget=tree_budget,
        dtype=dtype,
        kv_cache_dtype=kv_cache_dtype,
        memory_share=memory_share,
    )
    plans = plan_engines(contender, setting, cards)
    commands, longest = _commands(plans, contender, given), [longest_contexts(each, contender) for each in plans]
    config, tokens = contender.config, setting.context_length
    is_trainable = config and config["target_layer_ids"] and contender.files
    training = training_plan(config, contender.target, tokens, cards[0], tokens) if config and is_trainable else None
    if as_json:
        asked = setting.model_dump(include={"concurrency", "context_length", "drafts"})
        engines = {
            each.engine.name: _as_json(each) | {"longest_context": contexts, "command": commands.get(each.engine.name)}
            for each, contexts in zip(plans, longest, strict=True)
        }
        show_json({"basis": ARITHMETIC, **asked, "engines": engines, "training": training and training.as_json()})
    else:
        _show(plans, commands, longest, training)
    if strict and not any(each.fits for each in plans if (each.engine is judged if judged else each.engine.is_server)):
        say(f"The strict check fails: this setting is not shown to fit {judged.label if judged else 'any server'}.")
        raise Exit(1)


def _show(
    plans: list[Plan],
    commands: dict[str, list[str]],
    longest: list[dict[str, int | None]],
    training: TrainingPlan | None,
) -> None:
    setting = plans[0].setting
    show(
        f"{plural(setting.concurrency, 'request')} of {plural(setting.context_length, 'token')} at once, with "
        f"{plural(setting.drafts, 'draft')} a step. {ARITHMETIC}"
    )
    for each in plans:
        show(f"\n{each.engine.label}: {each.answer}. {each.verdict}")
        if each.engine.name in commands:
            show(f"    {shlex.join(commands[each.engine.name])}")
    show("\n" + table([["", *(each.engine.label for each in plans)], *_rows(plans), *_context_rows(longest)]))
    if training:
        show(f"\nTraining it, without the target: {'fits' if training.fits else 'does not fit'}. {training.verdict}")


def _commands(plans: list[Plan], contender: Contender, given: ConfigFlags) -> dict[str, list[str]]:
    """None for an engine that the setting does not fit. Says what each placeholder stands for."""
    served = {each.name: served_name(contender, each.export_formats[0], bool(given.edits)) for each in SERVERS}
    for layout, advice in ((Format.DFLASH, "`export` it"), (Format.GGUF, "Export it with `--format gguf`")):
        if unserved := " and ".join(each.label for each in servers_reading(layout) if served[each.name] == EXPORTED):
            advice = "Graft or convert it" if contender.head else advice
            say(f"note: {unserved} cannot load this drafter as it is. {advice}, and put that path for {EXPORTED}.")
    if not contender.target.checkpoint.is_gguf:
        say("note: llama.cpp is planned with the target converted to GGUF, unquantised. Name a GGUF for its own size.")
    own_options = [*(["--config", given.file] if given.file else []), *(["--bare"] if given.bare else [])]
    own_options += [word for text in given.edits or [] for word in ("--set", text)]
    return {
        each.engine.name: each.command(served[each.engine.name])
        if each.engine.is_server
        else each.command(contender.location) + own_options
        for each in plans
        if each.fits is not False
    }


def _context_rows(longest: list[dict[str, int | None]]) -> list[list[str]]:
    return [
        [f"Longest context {CONTEXT_LABELS[name]}", *(context_text(each[name]) for each in longest)]
        for name in longest[0]
    ]


def _as_json(plan: Plan) -> dict[str, Any]:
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


def _rows(plans: list[Plan]) -> list[list[str]]:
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
