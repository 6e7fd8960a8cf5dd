"""What a benchmark records about itself, and about the content of its target and its drafters."""

import hashlib
import json
from collections.abc import Sequence

from pydantic import Field

from dflash_core.checkpoint.digest import checkpoint_digest, fingerprint_with_settings
from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.families.reading import own_config
from dflash_core.formatting import join_truncated
from dflash_core.runs.contender import Contender
from dflash_core.runs.records import Acceptance, Failures, KeyFigures, Record, Variant
from dflash_core.runs.reporter import Reporter
from dflash_core.store.facts import RunFacts, RunProgress


class BenchFacts(RunFacts, frozen=True):
    command: str = ""
    """The command that repeats the run, without the check of `content`."""
    content: list[str] = Field(default=[])
    """What `content_ids` gave: the target's, then each drafter's."""
    engine: str | None = None
    """The engine's label."""
    served_model: str | None = None
    is_steady: bool = False
    """Whether the load was held until the last measured request ended. Runs from the first release let it drain."""
    counted: list[tuple[Variant, Acceptance]] = Field(default=[])
    """Acceptance from a server's counters, where it gives none with each request."""
    failures: list[tuple[Variant, Failures]] = Field(default=[])
    best_figures: KeyFigures | None = None
    """The best setting's, so that runs can be listed without reading their records."""
    best_contender: str | None = None
    """Name and standing of the best contender, in a run that has several."""


class BenchProgress(RunProgress, frozen=True):
    request: Record | None = None
    """The request in flight."""


ID_DIGITS = 12


def checkpoints_of(contenders: Sequence[Contender]) -> list[Checkpoint]:
    """The target, then each drafter."""
    return [contenders[0].target.checkpoint, *(each.files for each in contenders if each.files)]


def target_id(target: Checkpoint, progress: Progress) -> str:
    """A short hash of a target's weights, and of the files that shape its answers."""
    return fingerprint_with_settings(target, checkpoint_digest(target, progress))[:ID_DIGITS]


def content_ids(contenders: Sequence[Contender], progress: Progress) -> list[str]:
    """For each of `checkpoints_of`, a short hash of its files. The first drafter's config is saved with the run."""
    target, *drafters = checkpoints_of(contenders)
    ids = [target_id(target, progress)]
    for drafter in drafters:
        config = drafter.config.content if drafter.config and drafter is not drafters[0] else None
        text = checkpoint_digest(drafter, progress) + json.dumps(config, sort_keys=True)
        ids.append(hashlib.sha256(text.encode()).hexdigest()[:ID_DIGITS])
    return ids


def report_contenders(contenders: Sequence[Contender], reporter: Reporter) -> None:
    """Record the content that the run is about, and note any config that is not a drafter's own."""
    digests = [(each.location, checkpoint_digest(each, reporter.stage)) for each in checkpoints_of(contenders)]
    reporter.add_facts(
        BenchFacts(
            target_sha256=digests[0][1],
            drafter_sha256=digests[1][1] if len(digests) > 1 else None,
            weights=dict(digests),
            content=content_ids(contenders, reporter.stage),
        )
    )
    drafters = [
        (each.name, each.drafter.pair.drafter.checkpoint, each.drafter.config) for each in contenders if each.drafter
    ]
    if bare := [
        name
        for name, files, config in drafters[1:]
        if not own_config(files) and config.document == drafters[0][2].document
    ]:
        reporter.note(
            f"Having no config, these borrowed that of {drafters[0][0]}: {join_truncated(bare, 20)}. Any other ran "
            "under its own."
        )
    for _, files, config in drafters:
        if len(contenders) > 1 and "target_layer_ids" in config.guessed:
            guessed = join_truncated(config.guessed, 8)
            reporter.note(f"{files.name} ran on guesses ({guessed}), so it may do better once it is calibrated.")
