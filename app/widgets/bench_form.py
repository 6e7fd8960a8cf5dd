"""The form that describes a benchmark."""

from typing import Any, get_args

import streamlit as st

from dflash_core.benchmark.kind import BenchmarkKind, benchmark_request
from dflash_core.benchmark.long_prompts import USUAL_PROMPTS_A_LENGTH, parse_lengths
from dflash_core.benchmark.request import DEFAULT_ENGINE, BenchRequest
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.config.config import Config
from dflash_core.engines.engine import Engine
from dflash_core.engines.registry import ENGINES
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.errors import InputError
from dflash_core.pair.pair import ConfiguredPair, Pair
from dflash_core.parsing.values import parse_whole_numbers
from dflash_core.review.runnable import require_weights
from dflash_core.runs.contender import method_inside
from dflash_core.runs.contender_list import contender_list
from dflash_core.runs.records import METHOD_LABELS
from dflash_core.runs.request import ContenderRequest, KvDtype, Method
from dflash_core.target.target import Target
from dflash_lens.app import session
from dflash_lens.app.tab import pick_one, remembered
from dflash_lens.app.widgets.job_form import answers_from_file_option, model_options, new_tokens_input, warn_if_busy
from dflash_lens.app.widgets.job_status import start_and_watch, start_button
from dflash_lens.app.widgets.memory_plan import checked_for_memory
from dflash_lens.app.widgets.prompts_input import prompts_input
from dflash_lens.app.widgets.replays import other_checkpoints
from dflash_lens.app.widgets.text import IncompleteError, caution
from dflash_lens.app.widgets.trace_input import prompts_and_trace, trace_api_key

LAUNCH, ATTACH = "Launch it here", "Attach by URL"
TREE_HELP = "DDTree verifies a tree of this many drafts at once. Each budget, such as 16, 64, runs beside the chain."
METHOD_NAMES = {Method.MTP.value: "The target's MTP head", Method.NGRAM.value: "N-gram lookup"}


def bench_form(pair: Pair | None) -> tuple[BenchRequest, str]:
    """The request and the API key. Raises InputError while the form does not describe a run that could start."""
    with st.container(horizontal=True):
        engine, ways = engine_input("engine"), [LAUNCH, ATTACH]
        attaching = engine.is_server and (pick_one("Server", ways, LAUNCH, "bench_server") == ATTACH)
    st.caption(engine.description)
    values, api_key = _attachment() if attaching else ({}, "")
    config = None if attaching else _config_to_run(pair, engine)
    if pair and not attaching:
        values["contenders"] = _contenders(pair, config, engine)
    usual_drafts = None if attaching else "The drafter's own"
    values |= work_inputs("bench", pair, pair.target if pair else None, engine, usual_drafts, is_benchmark=True)
    if attaching and not values["url"].strip():
        raise IncompleteError("Give the server's URL.")
    return benchmark_request(None if attaching else pair, config, **values), api_key


def engine_input(key: str) -> Engine:
    names = {name: engine.label for name, engine in ENGINES.items()}
    return ENGINES[pick_one("Engine", names, DEFAULT_ENGINE, key)]


def work_inputs(
    key: str, pair: Pair | None, target: Target | None, engine: Engine, usual_drafts: str | None, is_benchmark: bool
) -> dict[str, Any]:
    """The fields that a benchmark and a choice share. `usual_drafts` is None for a running server."""
    if engine.uses_traces and target:
        values = prompts_and_trace(key, pair, target)
    else:
        values = {"prompts": prompts_input(pair, f"{key}_prompts")}
    prompts, cells = values["prompts"], iter(st.columns(4))
    most = max(1, len(prompts))
    count = next(cells).number_input("How many prompts", 1, most, most, **remembered(f"{key}_count_{most}"))
    values |= {
        "engine": engine.name,
        "prompts": prompts[:count],
        "max_new_tokens": new_tokens_input(next(cells), key),
    }
    sweeps = [
        (
            usual_drafts,
            "draft_lengths",
            "Draft lengths",
            usual_drafts,
            "Drafts a step. Several, such as 3, 7, make a sweep.",
        ),
        (engine.is_server, "concurrencies", "Requests at once", "1", "Several, such as 1, 4, 16, make a sweep."),
        (is_benchmark and not engine.is_server, "tree_budgets", "Tree budgets", "No tree", TREE_HELP),
    ]
    typed = [
        (name, label, next(cells).text_input(label, placeholder=usual, help=why, **remembered(f"{key}_{name}")))
        for is_offered, name, label, usual, why in sweeps
        if is_offered
    ]
    if is_benchmark:
        values |= _context_inputs()
    with st.expander("More options"):
        values |= model_options(key, local=bool(usual_drafts)) | {"sampling": _sampling_input()}
        if engine.uses_traces and "answers_from_file" not in values:
            values["answers_from_file"] = answers_from_file_option(key)
        if usual_drafts:
            why = (
                "A drafter with a confidence head cuts its block before the first draft that it rates lower. 0 is off."
            )
            values["min_confidence"] = st.number_input(
                "Minimum confidence", 0.0, 1.0, 0.0, 0.05, help=why, width=200, **remembered(f"{key}_confidence")
            )
        if usual_drafts and engine.is_server:
            values["server"] = _launch_options()
    if not prompts:
        raise IncompleteError("Give some prompts.")
    return values | {name: parse_whole_numbers(text, label) for name, label, text in typed}


def _context_inputs() -> dict[str, Any]:
    first, second, *_ = st.columns(4)
    why = "Prompts of these lengths are built from yours, for a curve of acceptance and speed-up against context."
    typed = first.text_input("Context lengths", placeholder="1k, 4k, 16k", help=why, **remembered("bench_lengths"))
    if not typed.strip():
        return {}
    count = second.number_input("Prompts for each length", 1, None, USUAL_PROMPTS_A_LENGTH, **remembered("bench_each"))
    return {"context_lengths": parse_lengths(typed), "prompts_per_length": count}


def start_form(kind: BenchmarkKind[Any], request: BenchRequest, api_key: str = "") -> None:
    """What a user should know before this benchmark, and the button that starts it."""
    if warning := kind.restart_warning(request):
        caution(warning)
    if not request.urls:
        warn_if_busy(request.gpus)
    checked = checked_for_memory(kind, request)
    if start_button(kind, bool(checked)) and checked:
        start_and_watch(kind, checked, api_key or trace_api_key(request))
        st.rerun()


def _config_to_run(pair: Pair | None, engine: Engine) -> Config | None:
    if pair is None:
        raise IncompleteError("Choose a drafter and a target on the Models page, or attach to a running server.")
    require_ready(engine, pair.target.checkpoint, pair.drafter.checkpoint)
    return session.current_config(pair) if pair.drafter.kind.has_config else None


def require_ready(engine: Engine, target: Checkpoint, *drafters: Checkpoint) -> None:
    try:
        require_weights(*drafters, target)
        if isinstance(engine, ServerEngine):
            engine.require_target(target)
    except InputError as error:
        raise IncompleteError(str(error)) from None


def _attachment() -> tuple[dict[str, Any], str]:
    first, second, third, fourth = st.columns([3, 3, 2, 2])
    values: dict[str, Any] = {
        "url": first.text_input("URL", placeholder="http://gpu-box:8000", **remembered("bench_url")),
        "baseline_url": second.text_input(
            "Baseline URL", help="Optional: the same target without speculation.", **remembered("bench_baseline_url")
        ),
    }
    method = fourth.selectbox(
        "Its method", list(Method), 0, METHOD_LABELS.__getitem__, help="Only a label.", **remembered("bench_its_method")
    )
    values["contenders"] = [{"method": method}]
    why = "Sent to both URLs. Never stored or logged, so a reload forgets it."
    return values, third.text_input("API key", type="password", help=why, key="api_key", persist_state="session")


def _contenders(pair: Pair, config: Config | None, engine: Engine) -> list[ContenderRequest]:
    own = {pair.drafter.checkpoint.location: "This drafter"}
    has_mtp = not engine.why_no_mtp(pair.target)
    names = own | other_checkpoints(pair) | {n: text for n, text in METHOD_NAMES.items() if has_mtp or n != Method.MTP}
    typed = st.multiselect(
        "Contenders",
        names,
        list(own),
        lambda name: names.get(name, name),
        placeholder="Choose some, or type a drafter's path or Hub id",
        help="Another drafter runs under its own config. A bare one borrows this drafter's.",
        accept_new_options=True,
        **remembered(f"bench_contenders_{list(own)}"),
    )
    if not typed:
        raise IncompleteError("Choose a contender.")
    first = [ConfiguredPair(pair, config)] if config and own.keys() & typed else []
    methods = {Method.MTP.value: method_inside(pair.target), Method.NGRAM.value: Method.NGRAM}
    others = [methods[name] if name in methods else session.drafter_location(name) for name in typed]
    return contender_list(pair.target, [*first, *others])


def _sampling_input() -> dict[str, Any]:
    first, second, third, fourth = st.columns(4)
    return {
        "temperature": first.number_input(
            "Temperature", 0.0, 10.0, 0.0, 0.1, help="0 is greedy.", **remembered("bench_temperature")
        ),
        "top_p": second.number_input("Top-p", 0.01, 1.0, 1.0, 0.05, **remembered("bench_top_p")),
        "top_k": third.number_input("Top-k", 0, 1_000_000, 0, help="0 is off.", **remembered("bench_top_k")),
        "seed": fourth.number_input("Seed", 0, 2**31 - 1, 0, **remembered("bench_seed")),
    }


def _launch_options() -> dict[str, Any]:
    cells, own = [*st.columns(4), *st.columns(4)], "The server's own"
    backend = cells[6].text_input("Attention backend", placeholder=own, **remembered("bench_backend"))
    return {
        "tensor_parallel_size": cells[0].number_input("Tensor-parallel size", 1, 64, 1, **remembered("bench_parallel")),
        "kv_cache_dtype": cells[1].selectbox("KV cache dtype", get_args(KvDtype), **remembered("bench_kv")),
        "context_length": cells[2].number_input(
            "Context length", 1, None, None, placeholder="From the prompts", **remembered("bench_context")
        ),
        "memory_share": cells[3].number_input(
            "Share of GPU memory", 0.01, 1.0, None, 0.05, placeholder="From the plan", **remembered("bench_share")
        ),
        "max_sequences": cells[4].number_input(
            "Request limit", 1, None, None, placeholder="Requests at once", **remembered("bench_requests")
        ),
        "max_batched_tokens": cells[5].number_input(
            "Tokens in a batch", 1, None, None, placeholder=own, **remembered("bench_batch")
        ),
        "attention_backend": backend.strip() or None,
    }
