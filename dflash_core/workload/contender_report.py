"""What a run records about the drafters that it measures."""

from collections.abc import Sequence

from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.formatting import join_truncated
from dflash_core.store.facts import RunFacts
from dflash_core.workload.contender import Contender
from dflash_core.workload.facts import BenchFacts
from dflash_core.workload.reporter import Reporter
from dflash_core.workload.request import BenchRequest


def report_contenders(request: BenchRequest, contenders: Sequence[Contender], reporter: Reporter) -> None:
    """Record the first drafter's digest, and the config that each further one runs under."""
    drafters = [(each.name, *each.drafter) for each in contenders if each.drafter]
    for _, pair, _ in drafters[:1]:
        reporter.add_facts(RunFacts(drafter_sha256=checkpoint_digest(pair.drafter.checkpoint, reporter.stage)))
    others = [each for each in drafters if each[1].drafter.checkpoint.location != request.drafter]
    if others:
        configs = {pair.drafter.checkpoint.location: config.document for _, pair, config in others}
        reporter.add_facts(BenchFacts(ranked_configs=configs))
    if bare := [name for name, pair, config in others if not pair.drafter.config and config.document == request.config]:
        reporter.note(
            f"Having no config, these borrowed that of {drafters[0][0]}: {join_truncated(bare, 20)}. Any other ran "
            "under its own."
        )
    for _, pair, config in drafters:
        if len(contenders) > 1 and "target_layer_ids" in config.guessed:
            name, guessed = pair.drafter.checkpoint.name, join_truncated(config.guessed, 8)
            reporter.note(f"{name} ran on guesses ({guessed}), so it may do better once it is calibrated.")
