"""Which other checkpoints a drafter can be ranked against, and the replay that ranks them."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from dflash_core.benchmark.kind import BENCHMARK, benchmark_request
from dflash_core.benchmark.request import BenchRequest
from dflash_core.config.config import Config, config_of_document
from dflash_core.engines.registry import REPLAY
from dflash_core.errors import InputError, LensError
from dflash_core.pair.pair import ConfiguredPair, Pair, open_model
from dflash_core.runs.contender import Contender, open_borrowing
from dflash_core.runs.contender_list import contender_list
from dflash_core.runs.request import Method
from dflash_core.store import library, runs, traces
from dflash_core.store.run_record import Status

SIZE_TOLERANCE = 0.01


def alike_in_library(pair: Pair) -> list[library.Entry]:
    """The library's other entries of the drafter's kind and size, or of its shapes in another type or format."""
    own = pair.drafter.checkpoint

    def is_alike(entry: library.Entry) -> bool:
        if abs(entry.size_bytes - own.size_bytes) < SIZE_TOLERANCE * own.size_bytes:
            return True
        is_here = entry.is_upload or entry.location.startswith("/")  # No page waits for the Hub because of this.
        return is_here and _shapes_at(entry.location, entry.size_bytes) == own.shapes

    return [
        entry
        for entry in library.library()
        if entry.kind == pair.drafter.kind and entry.location != own.location and is_alike(entry)
    ]


@lru_cache(1024)
def _shapes_at(location: str, _size_bytes: int) -> dict[str, tuple[int, ...] | None] | None:
    """None for one that cannot be opened, or that replay could not unpack."""
    with suppress(InputError):
        checkpoint = open_model(location)
        if checkpoint.headers and (checkpoint.is_gguf or not any(each.quantisation for each in checkpoint.weights)):
            return checkpoint.shapes
    return None


def ranking_request(pair: Pair, config: Config, others: Iterable[str]) -> BenchRequest:
    """A replay that ranks this drafter with `others`.

    It repeats the target's last replay that the drafter fits, so a new bare checkpoint runs under the same config and
    on the same trace as the earlier ones. Without such a replay, it uses `config` and the default prompts.
    """
    request = _last_fitting_replay(pair) or benchmark_request(pair, config, engine=REPLAY.name)
    if request.first_drafter and not pair.drafter.config:
        config = config_of_document(request.first_drafter.config)
    candidates = dict.fromkeys([*(each.drafter or each.method for each in request.contenders), *others])
    fitting = [each for each in candidates if isinstance(each, Method) or _fits(each, pair, config)]
    contenders = contender_list(pair.target, [ConfiguredPair(pair, config), *fitting])
    return request.model_copy(update={"contenders": contenders, "replay_run": None})


def _last_fitting_replay(pair: Pair) -> BenchRequest | None:
    for run in reversed(runs.runs_of(BENCHMARK.name, pair.target.checkpoint.location)):
        if traces.TRACES_RESOURCE in run.holds and run.status is Status.FINISHED:
            request = BenchRequest.model_validate_json(runs.load_request(run.id))
            first = request.first_drafter
            is_alike = first and first.method == pair.drafter.family.method
            if first and is_alike and _fits(pair.drafter.checkpoint.location, pair, config_of_document(first.config)):
                return request
    return None


def _fits(location: str, pair: Pair, config: Config) -> bool:
    try:
        REPLAY.require_contender(Contender.of(*open_borrowing(open_model(location), pair.target, config)))
    except LensError:
        return False
    return True
