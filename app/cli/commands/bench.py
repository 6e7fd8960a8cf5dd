"""`bench`."""

import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit, Option

from dflash_core.benchmark import report
from dflash_core.benchmark.comparison import ComparedRun, read_exported
from dflash_core.benchmark.diagnosis import replay_of_server_run
from dflash_core.benchmark.gates import gates_for
from dflash_core.benchmark.kind import BENCHMARK, benchmark_request
from dflash_core.benchmark.likeness import Condition
from dflash_core.benchmark.long_prompts import USUAL_PROMPTS_A_LENGTH, parse_lengths
from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.engines.registry import REPLAY
from dflash_core.errors import InputError
from dflash_core.jobs.job import require_finished
from dflash_core.kinds import load_results
from dflash_core.pair.pair import ConfiguredPair, checkpoints_at, open_model
from dflash_core.review.review import review_config
from dflash_core.review.runnable import require_no_errors
from dflash_core.runs.contender_list import contender_list
from dflash_core.runs.request import ContenderRequest, Method, TraceOptions
from dflash_core.settings import variable
from dflash_core.target.target import Target, read_target
from dflash_lens.app.cli.jobs import BenchFlags
from dflash_lens.app.cli.options import ConfigFlags, Json, Many, named, numbers
from dflash_lens.app.cli.output import StagePrinter, say, show, show_json
from dflash_lens.app.cli.results import show_figures


def bench(
    given: ConfigFlags,
    flags: BenchFlags,
    drafter: Annotated[str | None, Argument(metavar="DRAFTER", help="Not needed with --url, mtp or ngram.")] = None,
    target: Annotated[str | None, Option("--target", metavar="TARGET", help="Not needed with --url.")] = None,
    tree_budget: Annotated[Many, Option(metavar="N,...", help="DDTree node budgets (torch, replay).")] = None,
    context_lengths: Annotated[
        Many, Option(metavar="1k,4k,...", help="Build prompts of these lengths from yours, and give the curve.")
    ] = None,
    prompts_per_length: Annotated[
        int, Option(min=1, metavar="N", help="With --context-lengths.")
    ] = USUAL_PROMPTS_A_LENGTH,
    rank_with: Annotated[
        Many, Option(metavar="DRAFTER", help="More drafters, of any family, each under its own config.")
    ] = None,
    replay_run: Annotated[
        int | None, Option(metavar="RUN", help="Replay a server run's prompts: is it the config or the engine?")
    ] = None,
    url: Annotated[
        str | None, Option(help=f"Attach to a running server. Its key goes in {variable('api_key')}.")
    ] = None,
    baseline_url: Annotated[str | None, Option(help="A running server without speculation.")] = None,
    method: Annotated[Many, Option(metavar="NAME", help=f"{', '.join(Method)}. Unset, the drafters' own.")] = None,
    min_acceptance_length: Annotated[float | None, Option(metavar="X", help="Exit with 1 below this.")] = None,
    against: Annotated[str | None, Option(metavar="RUN|FILE", help="A stored or exported run, for --max-drop.")] = None,
    max_drop: Annotated[
        float | None, Option(metavar="PERCENT", help="Exit with 1 if acceptance length falls more.")
    ] = None,
    against_contender: Annotated[
        str | None, Option(metavar="NAME", help="Which one to compare with, if that run measured several.")
    ] = None,
    allow_difference: Annotated[
        Many, Option(metavar="NAME,...", help="What is meant to differ from that run, such as target or drafts.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure acceptance and speed beside plain decoding. The run is stored, and shows in the dashboard."""
    pair = given.pair(drafter, target) if drafter and target else None
    methods = named(Method, method, "--method")
    own_method = pair and (pair.drafter.family.method if pair.drafter.kind.has_config else Method.MTP)
    first: list[ConfiguredPair | str] = []
    config = None
    if pair and methods and own_method not in methods:
        say(f"note: {pair.drafter.checkpoint.name} is left out: --method does not list {own_method}.")
    elif pair:
        config = given.config_if_any(pair)
        first = [ConfiguredPair(pair, config) if config else pair.drafter.checkpoint.location]
    opened = pair.target if pair else read_target(open_model(target)) if target else None
    drafters = [*first, *(location for text in rank_with or [] for location in checkpoints_at(text))]
    if pair and config and not given.edits and not url:
        require_no_errors(review_config(pair), pair)
    request = benchmark_request(
        None,
        None,
        target=opened.checkpoint.location if opened else None,
        contenders=_contenders(opened, drafters, methods),
        tree_budgets=[budget for budget in numbers(tree_budget, "--tree-budget") if budget],
        context_lengths=parse_lengths(",".join(context_lengths or [])),
        prompts_per_length=prompts_per_length,
        url=url,
        baseline_url=baseline_url,
        **flags.request_fields(pair, opened) | ({} if replay_run is None else {"engine": REPLAY.name}),
    )
    if replay_run is not None:
        if not pair or not config:
            raise InputError("--replay-run needs a drafter and a target to replay.")
        own_options = request.model_dump(include=set(TraceOptions.__annotations__))
        request = replay_of_server_run(load_results(replay_run), pair, config)
        request = request.model_copy(
            update=own_options | ({"skip_memory_check": True} if flags.skip_memory_check else {})
        )
    stored = None
    if against is not None:
        is_run = against.strip().isdecimal()
        stored = ComparedRun.of(load_results(int(against[:20]))) if is_run else read_exported(pasted_path(against))
    allowed = named(Condition, allow_difference, "--allow-difference")
    gates = gates_for(request, min_acceptance_length, stored, max_drop, against_contender, allowed, StagePrinter())

    results = flags.measure(BENCHMARK, request)
    run = results.run
    gate_results = gates.results(ComparedRun.of(results)) if run.status == "finished" else []
    for remark in (*results.verdicts, *results.advice):
        say(f"note: {remark}")
    if as_json and not run.is_bad_input:
        show_json(report.as_json(results, records=False) | {"gates": [asdict(each) for each in gate_results]})
    elif results.summaries:
        show_figures(results)
        show(f"{results.prompt_mode_text} ± is a 95% interval over prompts.")
        if results.weak_spots and results.weak_spots.summary:
            show(textwrap.fill(results.weak_spots.summary, 120))
            show(f"`dflash-lens runs show {run.id}` has more.")
    require_finished(run)
    for each in gate_results:
        say(f"gate {'passed' if each.passed else 'failed'}: {each.message}")
    raise Exit(0 if all(each.passed for each in gate_results) else 1)


def _contenders(
    target: Target | None, drafters: Sequence[ConfiguredPair | str], methods: list[Method]
) -> list[ContenderRequest]:
    """In the order of --method. A method that lacks its drafter can only be the label of a running server."""
    if drafters and target is None:
        raise InputError("--rank-with needs --target.")
    listed = contender_list(target, drafters) if target else []
    found: list[ContenderRequest] = []
    for method in methods:
        has_drafter = any(each.method == method for each in listed)
        found += [each for each in listed if each not in found] if has_drafter else [ContenderRequest(method=method)]
    return found + [each for each in listed if each not in found]
