"""Opening the drafters that a request names, each with the config that it runs under."""

from dflash_core.config.config import Config, config_of_document
from dflash_core.errors import InputError
from dflash_core.families.reading import read_drafter
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import ConfiguredPair, Pair, open_model, open_pair
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.review.review import review_config
from dflash_core.review.runnable import FaultyConfigError, require_modelled, require_no_errors, require_weights
from dflash_core.workload.request import BenchRequest, JobRequest, Method


def open_requested_pair(request: JobRequest) -> ConfiguredPair:
    if not request.drafter or not request.target or request.config is None:
        raise InputError("This job needs a drafter and a target.")
    config = config_of_document(request.config)
    pair = open_pair(request.drafter, request.target, config=JsonFile("config.json", config.document))
    return ConfiguredPair(pair, config)


def open_ranked_drafter(location: str, pair: Pair, config: Config) -> ConfiguredPair:
    """Another drafter for the same target, with its own config. A bare one borrows `config`."""
    other = Pair(read_drafter(open_model(location)), pair.target)
    require_weights(other.drafter.checkpoint)
    own = generate_config(other) if other.drafter.config else config
    require_modelled(other, own)
    try:
        require_no_errors(review_config(other, own), other)
    except FaultyConfigError as error:
        whose = "cannot run under its own config" if other.drafter.config else "is bare, and does not fit this config"
        raise InputError(f"{other.drafter.checkpoint.name} {whose}. {error}") from None
    return ConfiguredPair(other, own)


def open_benchmarked_drafters(request: BenchRequest) -> list[ConfiguredPair]:
    """The request's own, then those that it is ranked with. Empty if the job loads no DFlash drafter."""
    if request.url or Method.DFLASH not in request.methods:
        return []
    first = open_requested_pair(request)
    return [first, *(open_ranked_drafter(other, *first) for other in request.rank_with if other != request.drafter)]


def checkpoints_at(location: str) -> tuple[str, ...]:
    """A trainer's output folder stands for all of its checkpoints."""
    checkpoint = open_model(location)
    return checkpoint.siblings or (checkpoint.location,)
