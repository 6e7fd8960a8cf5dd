"""A training job: every checkpoint of a run scored by replay, once, and if asked each new one as it comes."""

import os
from collections.abc import Sequence
from typing import Any

from dflash_core.checkpoint.sources.allowed_paths import is_allowed_path
from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.engines.registry import REPLAY
from dflash_core.errors import InputError
from dflash_core.jobs.devices import device_holds
from dflash_core.jobs.kind import JobKind, Needs, RunListing
from dflash_core.jobs.tracing import require_traceable
from dflash_core.pair.pair import open_model
from dflash_core.review.runnable import require_weights
from dflash_core.runs.contender import open_contenders
from dflash_core.runs.contender_list import contender_list
from dflash_core.runs.options import given_options, validated
from dflash_core.runs.records import KeyFigures
from dflash_core.runs.request import Method
from dflash_core.runs.stored import about_run
from dflash_core.sharing.report import Report
from dflash_core.store.run_record import Run
from dflash_core.store.uploads import SCHEME
from dflash_core.target.target import Target
from dflash_core.training.keeping import require_keepable
from dflash_core.training.records import TrainingFacts, TrainingRequest
from dflash_core.training.results import TrainingRun, load_training, training_as_json
from dflash_core.training.serving import serving_of
from dflash_core.training.shared import training_report
from dflash_core.training.sources import listed_steps

NO_REFERENCE = "none"


def training_request(
    sources: Sequence[str], target: Target, reference: str | None = None, **options: Any
) -> TrainingRequest:
    """`reference` is mtp, ngram, none or a drafter. Unset, it is the target's MTP head if that can run.

    `options` are TrainingRequest's fields; None takes the default.
    """
    if reference is None:
        reference = NO_REFERENCE if REPLAY.why_no_mtp(target) else Method.MTP
    chosen = Method(reference) if reference in (Method.MTP, Method.NGRAM) else reference
    return validated(
        TrainingRequest,
        sources=list(dict.fromkeys(map(source_location, sources))),
        target=target.checkpoint.location,
        contenders=contender_list(target, [] if chosen == NO_REFERENCE else [chosen]),
        **given_options(options),
    )


def source_location(text: str) -> str:
    """A path is taken as it is, since it may hold nothing that can be opened yet."""
    path = pasted_path(text)
    return str(path) if is_allowed_path(path) and os.path.exists(path) else open_model(text).location  # noqa: PTH110


class TrainingKind(JobKind[TrainingRequest, TrainingRun]):
    name = "training"

    def needs(self, request: TrainingRequest) -> Needs:
        uploads = [source for source in request.sources if source.startswith(SCHEME)]  # So that they are not deleted.
        return Needs([*request.locations, *uploads], uses_traces=True, waits_for_devices=False)

    def check(self, request: TrainingRequest) -> None:
        require_weights(checkpoint := open_model(request.target or ""))
        require_traceable(request, checkpoint)
        device_holds([], request.gpus, request.is_cpu_only)
        require_keepable(request)
        if not request.watch and not listed_steps(request.sources):
            raise InputError(
                f"{request.sources[0]} holds no checkpoint. To wait for the first one, watch the folder.", "--watch"
            )
        for reference in open_contenders(request):
            REPLAY.require_named_contender(reference)

    def result(self, run_id: int) -> TrainingRun:
        return load_training(run_id)

    def listing(self, run: Run) -> RunListing:
        return RunListing(
            "Training", KeyFigures(acceptance_length=TrainingFacts.model_validate_json(run.facts_json).best_length)
        )

    def report(self, run: Run) -> Report:
        return training_report(load_training(run.id))

    def as_json(self, run_id: int, details: bool) -> dict[str, Any]:
        stored = load_training(run_id)
        return about_run(stored.run, stored.request if details else None) | training_as_json(stored, serving_of(stored))


TRAINING = TrainingKind()
