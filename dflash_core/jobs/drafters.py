"""Opening the drafters that a request names, each with the config that it runs under."""

from collections.abc import Callable
from dataclasses import replace

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.config.config import Config, config_of_document
from dflash_core.describe.labels import labels
from dflash_core.engines.engine import BenchmarkEngine
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.errors import InputError
from dflash_core.families.mtp.head import require_mtp_head, why_mtp_is_not_modelled
from dflash_core.families.reading import read_drafter
from dflash_core.limits import require_block_size
from dflash_core.pair.export.layouts import require_expressible
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import ConfiguredPair, Pair, open_model, pair_of
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.review.review import review_config
from dflash_core.review.runnable import FaultyConfigError, require_modelled, require_no_errors, require_weights
from dflash_core.review.verdict import for_engine
from dflash_core.target.target import Target, read_target
from dflash_core.workload.contender import Contender
from dflash_core.workload.request import BenchRequest, JobRequest

Opener = Callable[[str], Checkpoint]
"""Opens a location, possibly from a cache."""


def open_requested_pair(request: JobRequest, opened: Opener = open_model) -> ConfiguredPair:
    if not request.drafter or not request.target or request.config is None:
        raise InputError("This job needs a drafter and a target.")
    config = config_of_document(request.config)
    pair = pair_of(opened(request.drafter), opened(request.target), config=JsonFile("config.json", config.document))
    return ConfiguredPair(pair, config)


def open_other_drafter(checkpoint: Checkpoint, target: Target, borrowed: Config | None) -> ConfiguredPair:
    """Another drafter for the same target, with its own config. A bare one of its family takes `borrowed`."""
    other = Pair(read_drafter(checkpoint), target)
    if borrowed and not other.drafter.config and borrowed.family is other.drafter.family:
        return ConfiguredPair(other, borrowed)
    return ConfiguredPair(other, generate_config(other))


def require_runnable(drafter: ConfiguredPair, engine: BenchmarkEngine) -> None:
    pair, config = drafter
    require_weights(pair.drafter.checkpoint)
    require_block_size(config["block_size"] or 0)
    findings = review_config(pair, config)
    if isinstance(engine, ServerEngine):
        findings = for_engine(findings, engine.name)
        require_expressible(pair, config, engine.export_formats[0])
    else:
        require_modelled(pair, config)
    require_no_errors(findings, pair)


def require_other_runnable(other: ConfiguredPair, engine: BenchmarkEngine) -> None:
    """Its refusal names it, since the user may not have its review at hand."""
    drafter = other.pair.drafter
    try:
        require_runnable(other, engine)
    except FaultyConfigError as error:
        whose = "cannot run under its own config" if drafter.config else "is bare, and does not fit this config"
        raise InputError(f"{drafter.checkpoint.name} {whose}. {error}") from None
    except InputError as error:
        name = drafter.checkpoint.name
        raise InputError(str(error) if name in str(error) else f"{name}: {error}") from None


def open_contenders(request: BenchRequest, opened: Opener = open_model) -> list[Contender]:
    """In the order of the request's methods, with its own drafter before those beside it. None for a running server."""
    if request.url:
        return []
    own = open_requested_pair(request, opened) if request.own_method else None
    target = own.pair.target if own else read_target(opened(request.target or ""))
    others = [location for location in request.other_drafters if not own or location != request.drafter]
    drafters = [Contender.of(*own)] if own else []
    drafters += [
        Contender.of(*open_other_drafter(opened(each), target, own.config if own else None)) for each in others
    ]
    if len(drafters) > 1 and (request.rank_with or len({each.method for each in drafters}) < len(drafters)):
        names = labels(locations := [*filter(None, [own and request.drafter]), *others])
        drafters = [replace(each, name=names[location]) for each, location in zip(drafters, locations, strict=True)]
    found: list[Contender] = []
    for method in request.methods:
        found += [each for each in drafters if each not in found] if method.has_file else [Contender(method, target)]
    return found


def checkpoints_at(location: str) -> tuple[str, ...]:
    """A trainer's output folder stands for all of its checkpoints."""
    checkpoint = open_model(location)
    return checkpoint.siblings or (checkpoint.location,)


def require_mtp(target: Target, engine: BenchmarkEngine) -> None:
    require_mtp_head(target)
    if not engine.is_server and (cause := why_mtp_is_not_modelled(target)):
        raise InputError(
            f"The built-in engine cannot run the MTP head of {target.checkpoint.name}: {cause}. Use a server."
        )


def why_no_mtp(target: Target, engine: BenchmarkEngine) -> str | None:
    """None if this engine can be asked to run the target's MTP head."""
    try:
        require_mtp(target, engine)
    except InputError as error:
        return str(error)
    return None
