"""A training job: every checkpoint of a run scored by replay, once, and if asked each new one as it comes."""

import os
from collections.abc import Sequence
from typing import Any

from dflash_core.checkpoint.sources.allowed_paths import is_allowed_path
from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.engines.registry import REPLAY
from dflash_core.errors import InputError
from dflash_core.jobs.devices import device_holds
from dflash_core.jobs.drafters import require_mtp, require_other_runnable, why_no_mtp
from dflash_core.jobs.kind import JobKind, Needs, RunListing
from dflash_core.jobs.report import about_run
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.jobs.training.follower import Follower
from dflash_core.jobs.training.judge import open_reference
from dflash_core.jobs.training.results import TrainingRun, load_training, training_as_json
from dflash_core.jobs.training.sources import listed_steps
from dflash_core.pair.pair import open_model
from dflash_core.review.runnable import require_weights
from dflash_core.store.runs import Run
from dflash_core.store.uploads import SCHEME
from dflash_core.target.target import Target, read_target
from dflash_core.workload.facts import KeyFigures
from dflash_core.workload.request import ANSWERS_FROM_FILE_NOTE, Method, TrainingRequest, given_options, validated
from dflash_core.workload.training import TrainingFacts

NO_REFERENCE = "none"


def training_request(
    sources: Sequence[str], target: Target, reference: str | None = None, **options: Any
) -> TrainingRequest:
    """`reference` is mtp, ngram, none or a drafter. Unset, it is the target's MTP head if that can run.

    `options` are TrainingRequest's fields; None takes the default.
    """
    if reference is None:
        reference = NO_REFERENCE if why_no_mtp(target, REPLAY) else Method.MTP
    elif reference not in (NO_REFERENCE, Method.MTP, Method.NGRAM):
        reference = open_model(reference).location
    locations = list(dict.fromkeys(map(source_location, sources)))
    return validated(
        TrainingRequest,
        drafter=locations[0] if locations else None,
        sources=locations,
        target=target.checkpoint.location,
        reference=None if reference == NO_REFERENCE else reference,
        **given_options(options),
    )


def source_location(text: str) -> str:
    """A path is taken as it is, since it may hold nothing that can be opened yet."""
    path = pasted_path(text)
    return str(path) if is_allowed_path(path) and os.path.exists(path) else open_model(text).location  # noqa: PTH110


class TrainingKind(JobKind[TrainingRequest, TrainingRun]):
    name = "training"
    request_type = TrainingRequest

    def needs(self, request: TrainingRequest) -> Needs:
        uploads = [source for source in request.sources if source.startswith(SCHEME)]  # So that they are not deleted.
        return Needs([*request.locations, *uploads], uses_traces=True, waits_for_devices=False)

    def check(self, request: TrainingRequest) -> None:
        require_weights(checkpoint := open_model(request.target or ""))
        REPLAY.require_target(checkpoint)
        device_holds([], request.gpus, request.keeps_off_gpus)
        if not request.watch and not listed_steps(request.sources):
            raise InputError(f"{request.sources[0]} holds no checkpoint. To wait for the first one, watch the folder.")
        reference = open_reference(request, target := read_target(checkpoint))
        if reference and reference.drafter:
            require_other_runnable(reference.drafter, REPLAY)
        elif reference and reference.method.is_in_target:
            require_mtp(target, REPLAY)

    def run(self, request: TrainingRequest, reporter: StoreReporter) -> None:
        if request.answers_from_file:
            reporter.note(ANSWERS_FROM_FILE_NOTE)
        Follower(request, reporter).run()

    def result(self, run_id: int) -> TrainingRun:
        return load_training(run_id)

    def listing(self, run: Run) -> RunListing:
        return RunListing(
            "Training", KeyFigures(acceptance_length=TrainingFacts.model_validate_json(run.facts_json).best_length)
        )

    def as_json(self, run_id: int, details: bool) -> dict[str, Any]:
        stored = load_training(run_id)
        return about_run(stored.run, stored.request if details else None) | training_as_json(stored)


TRAINING = TrainingKind()
