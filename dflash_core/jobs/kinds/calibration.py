"""A calibration: the search for the hidden settings under which a drafter best predicts its target."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.config.config import Config, config_of_document
from dflash_core.engines.registry import REPLAY
from dflash_core.finding import errors
from dflash_core.jobs.drafters import open_requested_pair
from dflash_core.jobs.fit import MemoryDemand, tracing_demand
from dflash_core.jobs.kind import JobKind, Needs, RunListing
from dflash_core.jobs.report import about_run
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.limits import require_block_size
from dflash_core.origins import Origin, Provenance
from dflash_core.pair.pair import Pair, open_model
from dflash_core.review.review import fixed, review_config
from dflash_core.review.runnable import require_modelled, require_no_errors, require_weights
from dflash_core.store.runs import Run, load_request, load_run
from dflash_core.workload.calibration import Calibration
from dflash_core.workload.facts import CalibrationFacts, CalibrationProgress, KeyFigures
from dflash_core.workload.request import CalibrationRequest, given_options, validated
from dflash_core.workload.settings_found import SEARCHED_FIELDS, protected_fields

REPLACEABLE_FIELDS = (
    "target_layer_ids",
    "mask_token_id",
    "layer_types",
    "sliding_window",
    "use_sliding_window",
    "partial_rotary_factor",
)


def starting_point(pair: Pair, config: Config) -> Config:
    """An impossible value in a field that is about to be searched is replaced, not refused."""
    for finding in errors(review_config(pair, config)):
        if finding.field in REPLACEABLE_FIELDS and finding.fix:
            config = fixed(config, finding)
    return config


def calibration_request(pair: Pair, config: Config, **options: Any) -> CalibrationRequest:
    """`config` is a `starting_point`. `options` are CalibrationRequest's fields; None takes the default."""
    _require_runnable(pair, config)
    return validated(
        CalibrationRequest,
        drafter=pair.drafter.checkpoint.location,
        target=pair.target.checkpoint.location,
        config=config.document,
        stated=protected_fields(config),
        **given_options(options),
    )


def _require_runnable(pair: Pair, config: Config) -> None:
    require_weights(pair.drafter.checkpoint, pair.target.checkpoint)
    REPLAY.require_target(pair.target.checkpoint)
    require_modelled(pair, config)
    require_block_size(config["block_size"] or 0)
    require_no_errors(review_config(pair, config), pair)


@dataclass(frozen=True)
class CalibrationRun:
    """A stored calibration, read back while it runs or after."""

    run: Run

    @cached_property
    def request(self) -> CalibrationRequest:
        return CalibrationRequest.model_validate_json(load_request(self.run.id))

    @cached_property
    def found(self) -> Calibration | None:
        """None until it has finished."""
        return CalibrationFacts.model_validate_json(self.run.facts_json).calibration

    @property
    def starting_config(self) -> Config:
        """A run from the first release has no origins in its config, but its request names the stated fields."""
        config, guess = config_of_document(self.request.config), Provenance(Origin.GUESS, "not stated")
        unstated = [name for name in protected_fields(config) if name not in self.request.stated]
        return Config(config.document, config.origins | {name: guess for name in unstated if name in SEARCHED_FIELDS})

    @property
    def heatmap(self) -> dict[int, list[float]]:
        return CalibrationProgress.model_validate_json(self.run.progress_json).heatmap


class CalibrationKind(JobKind[CalibrationRequest, CalibrationRun]):
    name = "calibration"
    request_type = CalibrationRequest

    def needs(self, request: CalibrationRequest) -> Needs:
        return Needs(request.locations, uses_traces=True, gpus=request.gpus)

    def memory_demand(
        self, request: CalibrationRequest, opened: Callable[[str], Checkpoint] = open_model
    ) -> MemoryDemand:
        return tracing_demand(request, REPLAY, opened)

    def check(self, request: CalibrationRequest) -> None:
        _require_runnable(*open_requested_pair(request))

    def run(self, request: CalibrationRequest, reporter: StoreReporter) -> None:
        from dflash_core.calibrate.calibration import calibrate  # Loads torch.

        with REPLAY.suggesting_alternatives():
            found = calibrate(request, *open_requested_pair(request), reporter)
        reporter.add_facts(CalibrationFacts(calibration=found))

    def result(self, run_id: int) -> CalibrationRun:
        return CalibrationRun(load_run(run_id))

    def listing(self, run: Run) -> RunListing:
        found = CalibrationRun(run).found
        return RunListing("Calibration", KeyFigures(acceptance_length=found.after.value if found else None))

    def as_json(self, run_id: int, details: bool) -> dict[str, Any]:
        stored = self.result(run_id)
        found = stored.found
        return about_run(stored.run, stored.request if details else None) | {
            "outcome": found.outcome if found else None,
            "verdict": found.verdict if found else None,
            "results": [result.model_dump(mode="json") for result in found.results] if found else [],
            "config": found.applied_to(stored.starting_config).document if found and found.is_trusted else None,
        }


CALIBRATION = CalibrationKind()
