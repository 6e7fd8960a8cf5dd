"""`bench`."""

import textwrap
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit, Option

from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.engines.registry import benchmark_engines
from dflash_core.errors import InputError
from dflash_core.pair.pair import open_model
from dflash_core.review.review import review_config
from dflash_core.review.runnable import require_no_errors
from dflash_core.settings import current_settings, variable
from dflash_core.workload.request import DEFAULT_ENGINE, Method
from dflash_lens.app.cli import options
from dflash_lens.app.cli.options import Bare, ConfigFile, Json, Settings, TrustRemoteCode, numbers
from dflash_lens.app.cli.output import say, show, show_json, show_summaries

Many = list[str] | None


def bench(
    drafter: Annotated[str | None, Argument(metavar="DRAFTER", help="Not needed with --url, mtp or ngram.")] = None,
    target: Annotated[str | None, Option("--target", metavar="TARGET", help="Not needed with --url.")] = None,
    engine: Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(benchmark_engines())}.")] = DEFAULT_ENGINE,
    config_file: ConfigFile = None,
    bare: Bare = False,
    settings: Settings = None,
    prompts: options.PromptsFile = None,
    limit: options.Limit = None,
    column: options.PromptColumn = None,
    all_turns: options.AllTurns = False,
    max_new_tokens: options.NewTokens = None,
    drafts: Annotated[Many, Option(metavar="N,...", help="Draft lengths to sweep.")] = None,
    tree_budget: Annotated[Many, Option(metavar="N,...", help="DDTree node budgets (torch, replay).")] = None,
    rank_with: Annotated[
        Many,
        Option("--rank-with", "--rival", metavar="DRAFTER", help="More drafters to rank, each by its own config."),
    ] = None,
    replay_run: Annotated[
        int | None,
        Option(
            "--replay-run",
            "--beside",
            metavar="RUN",
            help="Replay a server run's prompts: is it the config or the engine?",
        ),
    ] = None,
    temperature: float = 0,
    top_p: float = 1,
    top_k: int = 0,
    seed: int = 0,
    thinking: options.Thinking = None,
    dtype: options.DtypeName = "auto",
    answers_from_file: options.AnswersFromFile = False,
    gpu: options.Gpus = None,
    skip_memory_check: options.SkipMemoryCheck = False,
    url: Annotated[
        str | None, Option(help=f"Attach to a running server. Its key goes in {variable('api_key')}.")
    ] = None,
    baseline_url: Annotated[str | None, Option(help="A running server without speculation.")] = None,
    concurrency: Annotated[Many, Option(metavar="N,...", help="Requests at once, to sweep (servers).")] = None,
    method: Annotated[Many, Option(metavar="NAME", help=f"{', '.join(Method)}. Unset, the drafter's own.")] = None,
    eagle3: Annotated[str | None, Option(metavar="DRAFTER", help="An EAGLE-3 drafter beside DRAFTER.")] = None,
    min_confidence: options.MinConfidence = 0,
    timeout: Annotated[float, Option(metavar="SECONDS", help="How long a server may send no token.")] = 300,
    tensor_parallel_size: int = 1,
    kv_cache_dtype: str = "auto",
    context_length: int | None = None,
    memory_share: float | None = None,
    max_sequences: int | None = None,
    max_batched_tokens: int | None = None,
    attention_backend: str | None = None,
    trust_remote_code: TrustRemoteCode = False,
    name: options.RunName = "",
    min_acceptance_length: Annotated[float | None, Option(metavar="X", help="Exit with 1 below this.")] = None,
    against: Annotated[str | None, Option(metavar="RUN|FILE", help="A stored or exported run, for --max-drop.")] = None,
    max_drop: Annotated[
        float | None, Option(metavar="PERCENT", help="Exit with 1 if acceptance length falls more.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure acceptance and speed beside plain decoding. The run is stored, and shows in the dashboard."""
    from dflash_core.jobs import report
    from dflash_core.jobs.comparison import Measured, read_exported
    from dflash_core.jobs.diagnosis import replay_of_server_run
    from dflash_core.jobs.drafters import checkpoints_at
    from dflash_core.jobs.gates import Gates
    from dflash_core.jobs.job import require_finished
    from dflash_core.jobs.kinds.benchmark import BENCHMARK, benchmark_request
    from dflash_core.jobs.launch import start_job
    from dflash_core.measure.advice import THINKING
    from dflash_lens.app.cli.following import follow, warn_before_benchmark

    options.allow_remote_code(trust_remote_code)
    methods = [each for text in method or ["dflash"] for each in text.split(",")]
    pair = options.load_pair(drafter, target, config_file, bare) if drafter and target else None
    config = (
        options.load_config(pair, settings) if pair and {"dflash", pair.drafter.family.method} & {*methods} else None
    )
    if pair and config and not settings and not url:
        require_no_errors(review_config(pair), pair)
    request = benchmark_request(
        pair,
        config,
        engine=engine,
        target=open_model(target).location if target and not pair else None,
        prompts=options.load_prompts_or_default(prompts, pair, limit, column, all_turns),
        max_new_tokens=max_new_tokens,
        draft_lengths=numbers(drafts, "--drafts"),
        tree_budgets=[budget for budget in numbers(tree_budget, "--tree-budget") if budget],
        rank_with=[location for text in rank_with or [] for location in checkpoints_at(text)],
        sampling={"temperature": temperature, "top_p": top_p, "top_k": top_k, "seed": seed},
        thinking=thinking,
        dtype=dtype,
        answers_from_file=answers_from_file,
        gpus=numbers(gpu, "--gpu"),
        skip_memory_check=skip_memory_check,
        url=url,
        baseline_url=baseline_url,
        concurrencies=numbers(concurrency, "--concurrency"),
        methods=methods,
        eagle3=open_model(eagle3).location if eagle3 else None,
        min_confidence=min_confidence,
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
    if replay_run is not None:
        if not pair or not config:
            raise InputError("--replay-run needs a drafter and a target to replay.")
        request = replay_of_server_run(replay_run, pair, config)
        request = request.model_copy(update={"skip_memory_check": request.skip_memory_check or skip_memory_check})
    reference = None
    if against is not None:
        is_run = against.strip().isdecimal()
        reference = Measured.of(BENCHMARK.result(int(against[:20]))) if is_run else read_exported(pasted_path(against))
    gates = Gates(min_acceptance_length, reference, max_drop)
    gates.require_usable(request)
    warn_before_benchmark(request)

    job = start_job(BENCHMARK, request, current_settings().api_key.get_secret_value(), name)
    run, results = follow(job), job.result()
    judged = gates.judge(Measured.of(results)) if run.status == "finished" else []
    for remark in (*results.failure_notes, *results.advice):
        say(f"note: {remark}")
    if as_json and not run.is_bad_input:
        show_json(report.as_json(results, records=False) | {"gates": [asdict(each) for each in judged]})
    elif results.summaries:
        show_summaries(report.summary_rows(results.summaries))
        show(f"Thinking {THINKING[request.thinking]}. ± is a 95% interval over prompts.")
        if results.weak_spots and results.weak_spots.summary:
            show(textwrap.fill(results.weak_spots.summary, 120))
            show(f"`dflash-lens runs show {run.id}` has more.")
    require_finished(run)
    for each in judged:
        say(f"gate {'passed' if each.passed else 'failed'}: {each.message}")
    raise Exit(0 if all(each.passed for each in judged) else 1)
