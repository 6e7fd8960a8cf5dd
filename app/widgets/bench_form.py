"""The form that describes a benchmark."""

from typing import Any, get_args

import streamlit as st

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.config.config import Config
from dflash_core.engines.engine import BenchmarkEngine
from dflash_core.engines.registry import benchmark_engine, benchmark_engines
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.errors import InputError
from dflash_core.jobs.kinds.benchmark import BENCHMARK, benchmark_request
from dflash_core.limits import MAX_NEW_TOKENS
from dflash_core.pair.pair import Pair
from dflash_core.parsing.values import parse_whole_numbers
from dflash_core.review.runnable import require_weights
from dflash_core.workload.records import METHOD_LABELS
from dflash_core.workload.request import DEFAULT_ENGINE, DEFAULT_NEW_TOKENS, BenchRequest, KvDtype, Method
from dflash_lens.app import session
from dflash_lens.app.tab import remembered
from dflash_lens.app.widgets.job_form import answers_from_file_option, model_options, warn_if_busy
from dflash_lens.app.widgets.job_status import start_and_watch, start_button
from dflash_lens.app.widgets.memory_plan import checked_for_memory
from dflash_lens.app.widgets.prompts_input import prompts_input
from dflash_lens.app.widgets.replays import other_checkpoints
from dflash_lens.app.widgets.text import caution

LAUNCH, ATTACH = "Launch it here", "Attach by URL"
LAUNCHED = {Method.DFLASH: "This drafter"} | {
    each: METHOD_LABELS[each] for each in (Method.MTP, Method.EAGLE3, Method.NGRAM)
}


def bench_form(pair: Pair | None) -> tuple[BenchRequest, str]:
    """The request and the API key. Raises InputError while the form does not describe a run that could start."""
    with st.container(horizontal=True):
        engine = engine_input("engine")
        attaching = (
            engine.is_server
            and st.segmented_control(
                "Server", [LAUNCH, ATTACH], default=LAUNCH, required=True, **remembered("bench_server")
            )
            == ATTACH
        )
    st.caption(engine.description)
    values, api_key = _attachment() if attaching else ({}, "")
    config = None if attaching else _config_to_run(pair, engine)
    prompts = prompts_input(pair, "bench_prompts")
    values |= _sweeps(engine, attaching, len(prompts))
    count = values.pop("count")
    if engine.uses_traces and pair:
        values["rank_with"] = _ranked_with(pair)
    with st.expander("More options"):
        values |= model_options("bench", local=not attaching)
        if engine.uses_traces:
            values["answers_from_file"] = answers_from_file_option("bench")
        values["sampling"] = sampling_input()
        if config and config["enable_confidence_head"]:
            values["min_confidence"] = confidence_input("bench_confidence")
        if engine.is_server and not attaching:
            values |= _launch_options()
    for name, label in (
        ("draft_lengths", "Draft lengths"),
        ("tree_budgets", "Tree budgets"),
        ("concurrencies", "Requests at once"),
    ):
        values[name] = parse_whole_numbers(values.get(name, ""), label)
    if not prompts or (attaching and not values["url"].strip()):
        raise IncompleteError("Give the server's URL." if prompts else "Give some prompts.")
    return benchmark_request(
        None if attaching else pair, config, engine=engine.name, prompts=prompts[:count], **values
    ), api_key


def engine_input(key: str) -> BenchmarkEngine:
    names = {name: engine.label for name, engine in benchmark_engines().items()}
    name = st.segmented_control(
        "Engine", names, default=DEFAULT_ENGINE, required=True, format_func=names.__getitem__, **remembered(key)
    )
    return benchmark_engine(name)


def confidence_input(key: str) -> float:
    why = "A drafter with a confidence head cuts its block before the first draft that it rates lower. 0 is off."
    return st.number_input("Least confidence", 0.0, 1.0, 0.0, 0.05, help=why, width=200, **remembered(key))


def start_form(request: BenchRequest, api_key: str = "", place: str = "") -> None:
    """What a user should know before this benchmark, and the button that starts it."""
    if warning := benchmark_engine(request.engine).restart_warning(request):
        caution(warning)
    if not request.urls:
        warn_if_busy(request.gpus)
    checked = request if request.urls else checked_for_memory(BENCHMARK, request)
    if start_button(BENCHMARK, bool(checked), place) and checked:
        start_and_watch(BENCHMARK, checked, api_key, place)
        st.rerun()


class IncompleteError(InputError):
    """Nothing is wrong, but something is still to be chosen."""


def _config_to_run(pair: Pair | None, engine: BenchmarkEngine) -> Config | None:
    if pair is None:
        raise IncompleteError("Choose a drafter and a target on the Models page, or attach to a running server.")
    require_ready(engine, pair.target.checkpoint, pair.drafter.checkpoint)
    return session.current_config(pair) if pair.drafter.kind.has_config else None


def require_ready(engine: BenchmarkEngine, target: Checkpoint, *drafters: Checkpoint) -> None:
    try:
        require_weights(*drafters, target)
        if isinstance(engine, ServerEngine):
            engine.require_target(target)
    except InputError as error:
        raise IncompleteError(str(error)) from None


def _attachment() -> tuple[dict[str, Any], str]:
    first, second, third, fourth = st.columns([3, 3, 2, 2])
    values = {
        "url": first.text_input("URL", placeholder="http://gpu-box:8000", **remembered("bench_url")),
        "baseline_url": second.text_input(
            "Baseline URL", help="Optional: the same target without speculation.", **remembered("bench_baseline_url")
        ),
        "methods": [
            fourth.selectbox(
                "Its method",
                list(Method),
                format_func=METHOD_LABELS.__getitem__,
                help="Only a label.",
                **remembered("bench_its_method"),
            )
        ],
    }
    why = "Sent to both URLs. Never stored or logged, so a reload forgets it."
    return values, third.text_input("API key", type="password", help=why, key="api_key", persist_state="session")


def _sweeps(engine: BenchmarkEngine, attaching: bool, prompts: int) -> dict[str, Any]:
    first, second, third, fourth = st.columns(4)
    values: dict[str, Any] = {
        "count": first.number_input(
            "How many prompts", 1, max(1, prompts), max(1, prompts), **remembered(f"count_{prompts}")
        ),
        "max_new_tokens": second.number_input(
            "New tokens, at most", 1, MAX_NEW_TOKENS, DEFAULT_NEW_TOKENS, step=16, **remembered("new_tokens")
        ),
    }
    if not attaching:
        why = "Drafts a step. Several, such as 3, 7, 15, make a sweep."
        values["draft_lengths"] = third.text_input(
            "Draft lengths", placeholder="The drafter's own", help=why, **remembered("drafts")
        )
    if engine.is_server:
        why = "Several, such as 1, 4, 16, make a sweep."
        values["concurrencies"] = (third if attaching else fourth).text_input(
            "Requests at once", placeholder="1", help=why, **remembered("concurrencies")
        )
    else:
        why = "DDTree verifies a tree of this many drafts at once. Each budget, such as 16, 64, runs beside the chain."
        values["tree_budgets"] = fourth.text_input(
            "Tree budgets", placeholder="No tree", help=why, **remembered("budgets")
        )
    return values


def _ranked_with(pair: Pair) -> list[str]:
    names = other_checkpoints(pair)
    placeholder = "Choose some" if names else "Open a trainer's output folder, or upload more checkpoints"
    why = "Each runs under its own config, on the same recording. A bare one borrows this drafter's."
    return st.multiselect(
        "Rank against other checkpoints",
        names,
        None,
        names.__getitem__,
        placeholder=placeholder,
        help=why,
        **remembered("rivals"),
    )


def sampling_input() -> dict[str, Any]:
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
    first, second = st.columns(2)
    methods = first.multiselect(
        "Methods",
        LAUNCHED,
        [Method.DFLASH],
        LAUNCHED.__getitem__,
        help="MTP is the target's own head.",
        **remembered("bench_methods"),
    )
    eagle3 = second.text_input(
        "EAGLE-3 drafter",
        placeholder="A path or Hub id",
        disabled=Method.EAGLE3 not in methods,
        **remembered("bench_eagle3"),
    )
    cells, own = [*st.columns(4), *st.columns(4)], "The server's own"
    server = {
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
        "attention_backend": cells[6]
        .text_input("Attention backend", placeholder=own, **remembered("bench_backend"))
        .strip()
        or None,
    }
    location = session.checkpoint_at(eagle3).location if eagle3 and Method.EAGLE3 in methods else None
    return {"methods": methods, "eagle3": location, "server": server}
