"""`choose`."""

from typing import Annotated

from typer import Argument, Option

from dflash_core.engines.registry import benchmark_engine, benchmark_engines
from dflash_core.pair.pair import ConfiguredPair, open_model
from dflash_core.target.target import read_target
from dflash_core.workload.request import DEFAULT_ENGINE, Method
from dflash_lens.app.cli import options
from dflash_lens.app.cli.options import Json, Target, numbers
from dflash_lens.app.cli.output import dict_table, say, show, show_json, table

Many = list[str] | None


def choose(
    target: Target,
    drafters: Annotated[Many, Argument(metavar="[DRAFTER]...", help="Of any families, each under its config.")] = None,
    mtp: Annotated[bool | None, Option("--mtp/--no-mtp", help="The target's own head. Unset, if it can run.")] = None,
    ngram: Annotated[bool, Option("--ngram/--no-ngram", help="Lookup in the text so far.")] = True,
    engine: Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(benchmark_engines())}.")] = DEFAULT_ENGINE,
    prompts: options.PromptsFile = None,
    limit: options.Limit = None,
    column: options.PromptColumn = None,
    all_turns: options.AllTurns = False,
    max_new_tokens: options.NewTokens = None,
    drafts: Annotated[Many, Option(metavar="N,...", help="Unset: 1, 3, 7 and each drafter's own.")] = None,
    concurrency: Annotated[Many, Option(metavar="N,...", help="Requests at once, to sweep (servers).")] = None,
    min_confidence: options.MinConfidence = 0,
    temperature: float = 0,
    top_p: float = 1,
    top_k: int = 0,
    seed: int = 0,
    thinking: options.Thinking = None,
    dtype: options.DtypeName = "auto",
    gpu: options.Gpus = None,
    tensor_parallel_size: int = 1,
    skip_memory_check: options.SkipMemoryCheck = False,
    trust_remote_code: options.TrustRemoteCode = False,
    name: options.RunName = "",
    as_json: Json = False,
) -> None:
    """Set drafters, the target's MTP head and n-gram lookup side by side, and say which to ship."""
    from dflash_core.jobs import choosing, report
    from dflash_core.jobs.drafters import why_no_mtp
    from dflash_core.jobs.job import require_finished
    from dflash_core.jobs.kinds.benchmark import BENCHMARK
    from dflash_core.jobs.launch import start_job
    from dflash_core.jobs.tables import estimate_text
    from dflash_lens.app.cli.following import follow, warn_before_benchmark

    options.allow_remote_code(trust_remote_code)
    pair = options.load_pair(drafters[0], target, None, bare=False) if drafters else None
    first = ConfiguredPair(pair, options.load_config(pair, None)) if pair else None
    opened = pair.target if pair else read_target(open_model(target))
    if mtp is None:
        cause = why_no_mtp(opened, benchmark_engine(engine))
        mtp = cause is None
        if cause:
            say(f"note: MTP is left out. {cause}")
    request = choosing.choice_request(
        opened,
        first,
        [open_model(text).location for text in (drafters or [])[1:]],
        [Method.MTP] * mtp + [Method.NGRAM] * ngram,
        engine=engine,
        prompts=options.load_prompts_or_default(prompts, pair, limit, column, all_turns),
        max_new_tokens=max_new_tokens,
        draft_lengths=numbers(drafts, "--drafts"),
        concurrencies=numbers(concurrency, "--concurrency"),
        min_confidence=min_confidence,
        sampling={"temperature": temperature, "top_p": top_p, "top_k": top_k, "seed": seed},
        thinking=thinking,
        dtype=dtype,
        gpus=numbers(gpu, "--gpu"),
        server={"tensor_parallel_size": tensor_parallel_size},
        skip_memory_check=skip_memory_check,
    )
    warn_before_benchmark(request)
    job = start_job(BENCHMARK, request, name=name)
    run, results = follow(job), job.result()
    for remark in results.failure_notes:
        say(f"note: {remark}")
    if as_json and not run.is_bad_input:
        show_json(report.as_json(results, records=False) | {"choices": choosing.choices_as_json(results)})
    for choice in [] if as_json else results.choices:
        positions = {each.name: each.summary.by_position for each in choice.standings}
        by_position = [[own, *(f"{share:.0%}" for share in shares)] for own, shares in positions.items() if shares]
        by_category = [
            {"Acceptance length": own} | {category: estimate_text(each) for category, each in found.items()}
            for own, found in choosing.category_lengths(results, choice).items()
            if len(found) > 1
        ]
        tables = (_turned(choosing.standing_rows(choice)), _by_position(by_position), dict_table(by_category))
        show("\n\n".join(filter(None, [*tables, choice.verdict])) + "\n")
    require_finished(run)


def _turned(rows: list[dict[str, str]]) -> str:
    """A column for each contender, since there are more figures than fit across a terminal."""
    return table([[name, *(row[name] for row in rows)] for name in rows[0]])


def _by_position(rows: list[list[str]]) -> str:
    width = max(map(len, rows), default=0)
    header = ["Accepted at position", *map(str, range(1, width))]
    return table([header, *(row + [""] * (width - len(row)) for row in rows)]) if rows else ""
