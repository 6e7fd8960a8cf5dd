"""Is it the config or the engine? Replay gives what the config should accept on a server run's own prompts."""

from dflash_core.benchmark.advice import config_or_engine
from dflash_core.benchmark.facts import target_id
from dflash_core.benchmark.request import BenchRequest
from dflash_core.benchmark.results import Results
from dflash_core.benchmark.summary import Summary, lengths, on_common_prompts
from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.checkpoint.files import no_progress
from dflash_core.checkpoint.stamps import is_unwritten_since
from dflash_core.config.config import Config, config_of_document
from dflash_core.engines.registry import REPLAY
from dflash_core.errors import InputError
from dflash_core.pair.pair import Pair
from dflash_core.runs.options import validated
from dflash_core.runs.request import ContenderRequest, Method
from dflash_core.stats.intervals import difference_of_ratios
from dflash_core.store.run_record import Status

ATTACHED_CAVEAT = "That holds only if the server ran these very weights, which an attached one does not say."


def replayable_setting(served: Results) -> Summary | None:
    """The figure that replay can check: its first drafter's, from a finished greedy run on a server."""
    request = served.request
    if not served.engine.is_server or request.sampling.temperature or served.run.status is not Status.FINISHED:
        return None
    drafted = (s for s in served.summaries if not s.variant.is_baseline and Method(s.variant.method).has_file)
    return next((s for s in drafted if s.acceptance_length), None)


def replay_of_server_run(served: Results, pair: Pair, config: Config) -> BenchRequest:
    """A replay with that run's prompts, answer length, thinking mode and draft length."""
    run_id = served.run.id
    if (summary := replayable_setting(served)) is None:
        raise InputError(
            f"Run {run_id} is not a finished greedy run of a drafter on a server, so replay cannot check it."
        )
    if cause := _why_not_what_it_ran(served, pair, config):
        raise InputError(f"{cause}, so a replay cannot check run {run_id}. Benchmark the server again first.")
    counts = [record.acceptance for record in served.records if record.variant == summary.variant and record.acceptance]
    drafts = summary.variant.drafts or len(summary.by_position) or max((each.drafts for each in counts), default=0)
    location = pair.drafter.checkpoint.location
    return validated(
        BenchRequest,
        engine=REPLAY.name,
        target=pair.target.checkpoint.location,
        contenders=[ContenderRequest(method=Method(config.family.method), drafter=location, config=config.document)],
        draft_lengths=[drafts] if drafts else [],
        replay_run=run_id,
        **served.request.model_dump(
            include={
                "prompts",
                "max_new_tokens",
                "thinking",
                "reasoning_effort",
                "dtype",
                "gpus",
                "skip_memory_check",
                "min_confidence",
            }
        ),
    )


def _why_not_what_it_ran(served: Results, pair: Pair, config: Config) -> str | None:
    """A server that was attached does not say what it runs. Then only a later change of a file can be seen."""
    facts, drafter, target = served.facts, pair.drafter.checkpoint, pair.target.checkpoint
    for checkpoint, digest in ((drafter, facts.drafter_sha256), (target, facts.target_sha256)):
        if digest and checkpoint_digest(checkpoint, no_progress) != digest:
            return f"{checkpoint.name} has other weights than the server ran"
        if (
            not digest
            and checkpoint.location.startswith("/")
            and not is_unwritten_since(checkpoint, served.run.created)
        ):
            return f"{checkpoint.name} was written after the server was measured"
    if facts.content and facts.content[0] != target_id(target, no_progress):
        return f"The config or tokenizer of {target.name} is not the one that the server had"
    first = served.request.first_drafter
    if first and first.config and not served.request.url and config_of_document(first.config).spec != config.spec:
        return "This config is not the one that the server was started with"
    return None


def diagnosis(replayed: Results, served: Results) -> str | None:
    theirs = replayable_setting(served)
    steps = [count for record in replayed.records if record.acceptance for count in record.acceptance.by_step or ()]
    if not (theirs and theirs.acceptance_length and steps):
        return None
    server = f"{served.engine.label} (run {served.run.id})"
    by_request = [record for record in served.records if record.variant == theirs.variant and record.acceptance]
    paired = difference_of_ratios(*map(lengths, on_common_prompts(replayed.records, by_request)))
    verdict = config_or_engine(server, theirs.acceptance_length.value, steps, paired)
    return f"{verdict} {ATTACHED_CAVEAT}" if served.request.url else verdict
