"""Check a calibration as far as headers allow, queue it, and read its result."""

from typing import Any

from dflash_core.config.config import Config, config_of_document
from dflash_core.jobs.fit import require_fit
from dflash_core.jobs.launch import start_job
from dflash_core.limits import require_block_size
from dflash_core.pair.pair import Pair
from dflash_core.review.review import fixed, review_config
from dflash_core.review.runnable import require_modelled, require_no_errors, require_weights
from dflash_core.review.verdict import errors
from dflash_core.store.runs import Run, load_request
from dflash_core.target.quantisation import require_runnable_target
from dflash_core.workload.calibration import Calibration
from dflash_core.workload.request import CalibrationRequest, validated
from dflash_core.workload.settings_found import protected_fields

CALIBRATION = "calibration"
SEARCHED = (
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
        if finding.field in SEARCHED and finding.fix:
            config = fixed(config, finding)
    return config


def calibration_request(pair: Pair, config: Config, **options: Any) -> CalibrationRequest:
    """`config` is a `starting_point`."""
    require_weights(pair.drafter.checkpoint, pair.target.checkpoint)
    require_runnable_target(pair.target, rolls_back=False)
    require_modelled(pair, config)
    require_block_size(config["block_size"] or 0)
    require_no_errors(review_config(pair, config), pair)
    return validated(
        CalibrationRequest,
        drafter=pair.drafter.checkpoint.location,
        target=pair.target.checkpoint.location,
        config=config.document,
        stated=protected_fields(config),
        **options,
    )


def start_calibration(request: CalibrationRequest) -> int:
    """Returns the run's id."""
    require_fit(request)
    return start_job(CALIBRATION, request)


def calibration_of(run: Run) -> Calibration | None:
    found = run.facts.get("calibration")
    return Calibration.model_validate(found) if found else None


def starting_config(run: Run) -> Config:
    return config_of_document(CalibrationRequest.model_validate_json(load_request(run.id)).config)
