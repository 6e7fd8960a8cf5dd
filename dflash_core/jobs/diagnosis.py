"""Is it the config or the engine? Replay gives what the config should accept on a server run's own prompts."""

from dflash_core.config.config import Config
from dflash_core.engines.registry import REPLAY
from dflash_core.errors import InputError
from dflash_core.intervals import difference_of_ratios
from dflash_core.jobs.results import Results, load_results
from dflash_core.measure.advice import config_or_engine
from dflash_core.measure.summary import Summary, lengths, on_common_prompts
from dflash_core.pair.pair import Pair
from dflash_core.store import runs
from dflash_core.workload.request import BenchRequest, Method, validated


def comparable(served: Results) -> Summary | None:
    """The figure that replay can check: its own drafter's, from a finished greedy run on a server."""
    request = served.request
    if not served.engine.is_server or request.sampling.temperature or served.run.status is not runs.Status.FINISHED:
        return None
    is_own = request.url or request.own_method
    drafted = (s for s in served.summaries if not s.variant.is_baseline and Method(s.variant.method).has_file)
    return next((s for s in drafted if is_own and s.acceptance_length), None)


def replay_of_server_run(run_id: int, pair: Pair, config: Config) -> BenchRequest:
    """A replay with that run's prompts, answer length, thinking mode and draft length."""
    served = load_results(run_id)
    if (summary := comparable(served)) is None:
        raise InputError(
            f"Run {run_id} is not a finished greedy run of a drafter on a server, so replay cannot check it."
        )
    counts = [record.acceptance for record in served.records if record.variant == summary.variant and record.acceptance]
    drafts = summary.variant.drafts or len(summary.by_position) or max((each.drafts for each in counts), default=0)
    return validated(
        BenchRequest,
        engine=REPLAY.name,
        drafter=pair.drafter.checkpoint.location,
        target=pair.target.checkpoint.location,
        config=config.document,
        draft_lengths=[drafts] if drafts else [],
        methods=[config.family.method],
        replay_run=run_id,
        **served.request.model_dump(
            include={"prompts", "max_new_tokens", "thinking", "dtype", "gpus", "skip_memory_check", "min_confidence"}
        ),
    )


def diagnosis(replayed: Results, served: Results) -> str | None:
    theirs = comparable(served)
    steps = [count for record in replayed.records if record.acceptance for count in record.acceptance.by_step or ()]
    if not (theirs and theirs.acceptance_length and steps):
        return None
    server = f"{served.engine.label} (run {served.run.id})"
    by_request = [record for record in served.records if record.variant == theirs.variant and record.acceptance]
    paired = difference_of_ratios(*map(lengths, on_common_prompts(replayed.records, by_request)))
    return config_or_engine(server, theirs.acceptance_length.value, steps, paired)
