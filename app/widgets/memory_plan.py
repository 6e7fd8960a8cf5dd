"""Whether a setting fits a card: for serving a pair, and for the job that a form describes."""

import shlex
from typing import Any

import streamlit as st

from dflash_core.engines.serving import (
    CONTEXT_LABELS,
    context_text,
    longest_contexts,
    plan_engines,
    servers_reading,
    setting_for,
)
from dflash_core.export.layouts import Format
from dflash_core.formatting import plural
from dflash_core.hardware.cards import (
    CARDS_MIB,
    LARGEST_CARD_GB,
    USUAL_CARD,
    Card,
    card_with_size,
    cards_of,
    copies,
    named_card,
    sized_card,
)
from dflash_core.hardware.gpus import visible_gpus
from dflash_core.hardware.plan.planner import ARITHMETIC, Plan
from dflash_core.hardware.plan.setting import MOST_REQUESTS
from dflash_core.jobs.kind import JobKind, Request
from dflash_core.limits import MAX_DRAFTS
from dflash_core.review.markdown import literal
from dflash_core.runs.contender import Contender
from dflash_core.runs.request import cache_types
from dflash_lens.app import session
from dflash_lens.app.charts.memory import needs
from dflash_lens.app.tab import remembered
from dflash_lens.app.widgets.commands import command_line, explain_placeholders
from dflash_lens.app.widgets.components import chart
from dflash_lens.app.widgets.text import caption, problem, text_table

HERE, BY_SIZE = "This machine's", "Another size"
BADGES = {True: ":green-badge[✓ {}]", False: ":red-badge[✗ {}]", None: ":gray-badge[? {}]"}


def serving_plan(contender: Contender, drafter_folder: str | None, layout: Format) -> None:
    cards, usual = _chosen_cards(), setting_for(contender)
    first, second, third, fourth = st.columns(4)
    context, drafts = usual.context_length, usual.drafts
    requests = first.number_input("Requests at once", 1, MOST_REQUESTS, 1, **remembered("plan_requests"))
    context = second.number_input(
        "Context, in tokens", 1, 10**8, context, 1024, **remembered(f"plan_context_{context}")
    )
    drafts = third.number_input("Drafts a step", 1, MAX_DRAFTS, drafts, **remembered(f"plan_drafts_{drafts}"))
    cache = fourth.selectbox("Servers' KV cache dtype", cache_types(layout is Format.GGUF), **remembered("plan_kv"))
    setting = setting_for(contender, concurrency=requests, context_length=context, drafts=drafts, kv_cache_dtype=cache)
    plans = plan_engines(contender, setting, cards)
    plans = [plan for plan in plans if not plan.engine.is_server or plan.engine in servers_reading(layout)]
    for column, plan in zip(st.columns(len(plans), border=True), plans, strict=True):
        column.markdown(f"**{plan.engine.label}** {BADGES[plan.fits].format(plan.answer)}")
        column.caption(literal(plan.verdict))
    if any(plan.parts for plan in plans):
        chart(needs(plans), "memory_plan", repr((setting, cards)))
    caption(f"{ARITHMETIC} Every request is taken to fill its context.")
    text_table([_most_requests(plan) for plan in plans if plan.engine.is_server])
    text_table([_longest_contexts(plan, contender) for plan in plans])
    plans = [plan for plan in plans if plan.fits is not False]
    commands = [shlex.join(plan.command(drafter_folder)) for plan in plans]
    explain_placeholders(commands)
    for plan, command in zip(plans, commands, strict=True):
        st.caption(plan.engine.command_note)
        command_line(command, f"serve_{plan.engine.name}")


def _chosen_cards() -> list[Card]:
    here, (first, second, third, _) = cards_of(visible_gpus()), st.columns(4)
    names = [*([HERE] if here else []), *CARDS_MIB, BY_SIZE]
    name = first.selectbox(
        "Card",
        names,
        0 if here else names.index(USUAL_CARD),
        lambda each: card_with_size(each) if each in CARDS_MIB else each,
        **remembered("plan_card"),
    )
    if name == HERE:
        second.caption(literal(f"{plural(len(here), 'GPU')}, with the memory that is free now."))
        return here
    count = second.number_input(
        "How many",
        1,
        64,
        1,
        help="vLLM and SGLang take as many as divide both models evenly.",
        **remembered("plan_cards"),
    )
    if name == BY_SIZE:
        return copies(
            sized_card(third.number_input("GB, as its vendor counts", 1, LARGEST_CARD_GB, 80, **remembered("plan_gb"))),
            count,
        )
    return copies(named_card(name), count)


def _most_requests(plan: Plan) -> dict[str, str]:
    counts = {
        plural(drafts, "draft"): "unknown" if most is None else f"{most:,}"
        for drafts, most in plan.most_requests_by_drafts.items()
    }
    return {"Most requests at once": plan.engine.label} | counts


def _longest_contexts(plan: Plan, contender: Contender) -> dict[str, str]:
    longest = longest_contexts(plan, contender).items()
    return {"Longest context": plan.engine.label} | {CONTEXT_LABELS[name]: context_text(each) for name, each in longest}


def checked_for_memory(kind: JobKind[Request, Any], request: Request) -> Request | None:
    """The request to start, or None while it does not fit and the user has not overruled that."""
    demand = kind.memory_demand(request, session.checkpoint_at)
    if demand is None:
        return request
    plan = demand.plan_when_idle()
    if refusal := demand.refusal(plan):
        problem(f"{refusal} {ARITHMETIC}")
        is_overruled = st.checkbox("Skip the memory check and try anyway", key=f"{kind.name}_skip_memory_check")
        return request.model_copy(update={"skip_memory_check": True}) if is_overruled else None
    if plan and plan.fits is not False:
        caption(f"Memory, by arithmetic: {plan.answer}. {plan.verdict}")
    return request
