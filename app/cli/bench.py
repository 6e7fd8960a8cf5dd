"""`bench`."""

import os
from typing import Annotated

from typer import Argument, Option

from dflash_core.errors import InputError
from dflash_core.pair.pair import open_model
from dflash_core.review.review import review_config
from dflash_core.review.runnable import require_no_errors
from dflash_core.settings import API_KEY
from dflash_lens.app.cli import options
from dflash_lens.app.cli.options import Bare, ConfigFile, Json, Settings, TrustRemoteCode, numbers
from dflash_lens.app.cli.output import say, show, show_json, table

Many = list[str] | None
SECOND_TABLE = ("First token, ms p50 / p95", "Per token, ms p50 / p95", "Same output")


def bench(
    drafter: Annotated[str | None, Argument(metavar="DRAFTER", help="Not needed with --url.")] = None,
    target: Annotated[str | None, Option("--target", metavar="TARGET", help="Not needed with --url.")] = None,
    engine: Annotated[str, Option(metavar="NAME", help="torch, replay, vllm or sglang.")] = "torch",
    config_file: ConfigFile = None,
    bare: Bare = False,
    settings: Settings = None,
    prompts: options.PromptsFile = None,
    limit: options.Limit = None,
    max_new_tokens: options.NewTokens = None,
    drafts: Annotated[Many, Option(metavar="N,...", help="Draft lengths to sweep.")] = None,
    tree_budget: Annotated[Many, Option(metavar="N,...", help="DDTree node budgets (torch, replay).")] = None,
    rival: Annotated[
        Many, Option(metavar="DRAFTER", help="More drafters to rank, each by its own config (replay).")
    ] = None,
    beside: Annotated[
        int | None, Option(metavar="RUN", help="Replay that server run's prompts: is it the config or the engine?")
    ] = None,
    temperature: float = 0,
    top_p: float = 1,
    top_k: int = 0,
    seed: int = 0,
    thinking: options.Thinking = None,
    dtype: options.DtypeName = "auto",
    estimate: options.Estimate = False,
    gpu: options.Gpus = None,
    skip_memory_check: options.SkipMemoryCheck = False,
    url: Annotated[str | None, Option(help=f"Attach to a running server. Its key goes in {API_KEY}.")] = None,
    baseline_url: Annotated[str | None, Option(help="A running server without speculation.")] = None,
    concurrency: Annotated[Many, Option(metavar="N,...", help="Requests at once, to sweep (servers).")] = None,
    method: Annotated[Many, Option(metavar="NAME", help="dflash, mtp, eagle3 or ngram (servers).")] = None,
    eagle3: Annotated[str | None, Option(metavar="DRAFTER", help="The drafter for that method.")] = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="How long a server may send no token.")] = 300,
    tensor_parallel_size: int = 1,
    kv_cache_dtype: str = "auto",
    context_length: int | None = None,
    memory_share: float | None = None,
    max_sequences: int | None = None,
    max_batched_tokens: int | None = None,
    attention_backend: str | None = None,
    trust_remote_code: TrustRemoteCode = False,
    as_json: Json = False,
) -> None:
    """Measure acceptance and speed beside plain decoding. The run is stored, and shows in the dashboard."""
    from dflash_core.jobs import report
    from dflash_core.jobs.diagnosis import replay_of_server_run
    from dflash_core.jobs.kinds.benchmark import start_benchmark
    from dflash_core.jobs.results import load_results
    from dflash_core.measure.advice import THINKING
    from dflash_core.measure.telemetry import busy_warning
    from dflash_core.workload.request import DEFAULT_NEW_TOKENS, BenchRequest, validated
    from dflash_lens.app.cli.following import follow, require_finished

    options.allow_remote_code(trust_remote_code)
    methods = [name for text in method or ["dflash"] for name in text.split(",")]
    pair = options.load_pair(drafter, target, config_file, bare) if drafter and target else None
    config = options.load_config(pair, settings) if pair and "dflash" in methods else None
    if pair and config and not settings and not url:
        require_no_errors(review_config(pair), pair)
    request = validated(
        BenchRequest,
        engine=engine,
        drafter=pair.drafter.checkpoint.location if pair else None,
        target=open_model(target).location if target else None,
        config=config.document if config else None,
        prompts=options.load_prompts_or_default(prompts, pair, limit),
        max_new_tokens=DEFAULT_NEW_TOKENS if max_new_tokens is None else max_new_tokens,
        draft_lengths=numbers(drafts, "--drafts"),
        tree_budgets=[budget for budget in numbers(tree_budget, "--tree-budget") if budget],
        rivals=[location for text in rival or [] for location in _checkpoints(text)],
        sampling={"temperature": temperature, "top_p": top_p, "top_k": top_k, "seed": seed},
        thinking=thinking,
        dtype=dtype,
        estimate=estimate,
        gpus=numbers(gpu, "--gpu"),
        skip_memory_check=skip_memory_check,
        url=url,
        baseline_url=baseline_url,
        concurrencies=numbers(concurrency, "--concurrency") or [1],
        methods=methods,
        eagle3=open_model(eagle3).location if eagle3 else None,
        timeout_s=timeout,
        server={
            "tensor_parallel_size": tensor_parallel_size,
            "kv_cache_dtype": kv_cache_dtype,
            "context_length": context_length,
            "memory_share": memory_share,
            "max_sequences": max_sequences,
            "max_batched_tokens": max_batched_tokens,
            "attention_backend": attention_backend,
        },
    )
    if beside is not None:
        if not pair or not config:
            raise InputError("--beside needs a drafter and a target to replay.")
        request = replay_of_server_run(beside, pair, config)
        request = request.model_copy(update={"skip_memory_check": request.skip_memory_check or skip_memory_check})
    for warning in (request.restart_warning, None if url else busy_warning(request.gpus)):
        if warning:
            say(f"note: {warning}")
    run = follow(start_benchmark(request, os.environ.get(API_KEY, "")))
    results = load_results(run.id)
    for remark in (*results.failure_notes, *results.advice):
        say(f"note: {remark}")
    if as_json and not run.facts.get("bad_input"):
        show_json(report.as_json(results, records=False))
    elif rows := report.summary_rows(results.summaries):
        for names in ([n for n in rows[0] if n not in SECOND_TABLE], [n for n in rows[0] if n in SECOND_TABLE]):
            if names:
                names = list(dict.fromkeys(["Decoding", *names]))
                show(table([names, *([row[name] for name in names] for row in rows)]) + "\n")
        show(f"Thinking {THINKING[request.thinking]}. ± is a 95% interval over prompts.")
    require_finished(run)


def _checkpoints(location: str) -> tuple[str, ...]:
    """A trainer's output folder stands for all of its checkpoints."""
    checkpoint = open_model(location)
    return checkpoint.siblings or (checkpoint.location,)
