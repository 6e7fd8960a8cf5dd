"""The pair and config that a request names, opened again inside the worker."""

from dflash_core.errors import InputError
from dflash_core.measure.request import JobRequest
from dflash_core.pair.config import Config
from dflash_core.pair.drafter import read_drafter
from dflash_core.pair.pair import Pair, open_model, open_pair
from dflash_core.review.review import review_config
from dflash_core.review.runnable import FaultyConfigError, require_modelled, require_no_errors, require_weights


def open_subject(request: JobRequest) -> tuple[Pair, Config]:
    if not request.drafter or not request.target or request.config is None:
        raise InputError("This job needs a drafter and a target.")
    return open_pair(request.drafter, request.target, bare=True), Config(request.config, {})


def open_rival(location: str, pair: Pair, config: Config) -> Pair:
    """Another checkpoint of the same drafter, to be run under the same config."""
    rival = Pair(read_drafter(open_model(location), bare=True), pair.target)
    require_weights(rival.drafter.checkpoint)
    require_modelled(rival, config)
    try:
        require_no_errors(review_config(rival, config), rival)
    except FaultyConfigError as error:
        raise InputError(f"{rival.drafter.checkpoint.name} does not fit this drafter's config. {error}") from None
    return rival
