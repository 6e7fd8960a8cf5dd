"""What a calibration is asked, and whether it can start."""

from typing import Any

from pydantic import Field

from dflash_core.calibration.settings_found import IDS, protected_fields
from dflash_core.calibration.verdict import FEWEST_PROMPTS
from dflash_core.config.config import Config
from dflash_core.engines.registry import REPLAY
from dflash_core.errors import InputError
from dflash_core.families.base.generate import guesses
from dflash_core.finding import errors
from dflash_core.hardware.plan.prompts import least_lengths
from dflash_core.jobs.tracing import require_traceable
from dflash_core.limits import MOST_SEARCHED_PROMPTS, SHORT_PROMPT_TOKENS
from dflash_core.origins import Origin, Provenance
from dflash_core.pair.generate import checked_config
from dflash_core.pair.pair import Pair
from dflash_core.prompts.prompt import Prompt
from dflash_core.review.review import fixed, review_config
from dflash_core.review.runnable import require_weights
from dflash_core.runs.contender import Contender
from dflash_core.runs.options import given_options, validated
from dflash_core.runs.request import JobRequest
from dflash_core.stats.intervals import MIN_TERMS


class CalibrationRequest(JobRequest, frozen=True):
    stated: list[str] = Field(default=[])
    """Fields that were stated, typed or measured. Only a clear win replaces those."""

    @property
    def searches_layers(self) -> bool:
        return True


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
    config = checked_config(pair, config)
    for finding in errors(review_config(pair, config)):
        if finding.field in REPLACEABLE_FIELDS and finding.fix:
            config = fixed(config, finding)
        elif finding.field == IDS:
            guess = guesses(pair.drafter, pair.target)[IDS][0]
            config = config.with_values({IDS: guess.value}, {IDS: Provenance(Origin.GUESS, guess.reason)})
    return config


def calibration_request(pair: Pair, config: Config, **options: Any) -> CalibrationRequest:
    """`config` is a `starting_point`. `options` are CalibrationRequest's fields; None takes the default."""
    require_calibratable(pair, config)
    request = validated(
        CalibrationRequest,
        target=pair.target.checkpoint.location,
        contenders=[{"drafter": pair.drafter.checkpoint.location, "config": config.document}],
        stated=protected_fields(config),
        **given_options(options),
    )
    require_traceable(request, pair.target.checkpoint)
    _require_enough_prompts(request, pair)
    return request


def _distinct_prompts(request: CalibrationRequest) -> list[Prompt]:
    with_answers = request.answers_from_file
    return list({(prompt.key, prompt.answer if with_answers else None): prompt for prompt in request.prompts}.values())


def _require_enough_prompts(request: CalibrationRequest, pair: Pair) -> None:
    """With fewer, no result could be trusted, however long it ran."""
    prompts = _distinct_prompts(request)[:MOST_SEARCHED_PROMPTS]
    count = sum(length <= SHORT_PROMPT_TOKENS for length in least_lengths(pair.target.checkpoint, prompts))
    if count < FEWEST_PROMPTS:
        short = f" of at most {SHORT_PROMPT_TOKENS} tokens" if count < len(prompts) else ""
        raise InputError(
            f"Calibration needs at least {FEWEST_PROMPTS} different prompts{short}, since {MIN_TERMS} are held out, "
            f"but there are {count}. Give 24 or more for a clear result."
        )


def unused_prompts_note(request: CalibrationRequest) -> str | None:
    if (unused := len(_distinct_prompts(request)) - MOST_SEARCHED_PROMPTS) <= 0:
        return None
    return (
        f"Calibration takes the first {MOST_SEARCHED_PROMPTS} different prompts, and leaves out the other {unused:,}."
    )


def require_calibratable(pair: Pair, config: Config) -> None:
    require_weights(pair.drafter.checkpoint, pair.target.checkpoint)
    REPLAY.require_contender(Contender.of(pair, config))
