"""The pair and config that a request names, opened again inside the worker."""

from dflash_core.config.config import Config, config_of_document
from dflash_core.errors import InputError
from dflash_core.families.dflash.drafter import read_drafter
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import Pair, open_model, open_pair
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.review.review import review_config
from dflash_core.review.runnable import FaultyConfigError, require_modelled, require_no_errors, require_weights
from dflash_core.workload.request import JobRequest


def open_requested_pair(request: JobRequest) -> tuple[Pair, Config]:
    if not request.drafter or not request.target or request.config is None:
        raise InputError("This job needs a drafter and a target.")
    config = config_of_document(request.config)
    return open_pair(request.drafter, request.target, config=JsonFile("config.json", config.document)), config


def open_ranked_drafter(location: str, pair: Pair, config: Config) -> tuple[Pair, Config]:
    """Another drafter for the same target, with its own config. A bare one borrows `config`."""
    rival = Pair(read_drafter(open_model(location)), pair.target)
    require_weights(rival.drafter.checkpoint)
    own = generate_config(rival) if rival.drafter.config else config
    require_modelled(rival, own)
    try:
        require_no_errors(review_config(rival, own), rival)
    except FaultyConfigError as error:
        whose = "cannot run under its own config" if rival.drafter.config else "is bare, and does not fit this config"
        raise InputError(f"{rival.drafter.checkpoint.name} {whose}. {error}") from None
    return rival, own
