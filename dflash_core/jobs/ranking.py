"""Which other checkpoints a drafter can be ranked against, and the replay that ranks them."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from dflash_core.config.config import Config, config_of_document
from dflash_core.engines.registry import REPLAY
from dflash_core.errors import InputError, LensError
from dflash_core.jobs.drafters import open_other_drafter, require_other_runnable
from dflash_core.jobs.kinds.benchmark import BENCHMARK, benchmark_request
from dflash_core.pair.pair import Pair, open_model
from dflash_core.store import library, runs, traces
from dflash_core.workload.request import BenchRequest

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
    own = pair.drafter.checkpoint.location
    request = _last_fitting_replay(pair) or benchmark_request(pair, config, engine=REPLAY.name)
    if pair.drafter.config:
        request = request.model_copy(update={"config": config.document})
    used = config_of_document(request.config)
    candidates = dict.fromkeys(filter(None, [request.drafter, *request.rank_with, *others]))
    fitting = [location for location in candidates if location != own and _fits(location, pair, used)]
    return request.model_copy(update={"drafter": own, "rank_with": fitting, "replay_run": None})


def _last_fitting_replay(pair: Pair) -> BenchRequest | None:
    for run in runs.recent_runs():
        is_replay = run.kind == BENCHMARK.name and traces.TRACES_RESOURCE in run.holds
        if is_replay and run.status is runs.Status.FINISHED and run.target == pair.target.checkpoint.location:
            request = BenchRequest.model_validate_json(runs.load_request(run.id))
            used = config_of_document(request.config)
            is_alike = request.own_method == pair.drafter.family.method and request.config is not None
            if is_alike and _fits(pair.drafter.checkpoint.location, pair, used):
                return request
    return None


def _fits(location: str, pair: Pair, config: Config) -> bool:
    try:
        require_other_runnable(open_other_drafter(open_model(location), pair.target, config), REPLAY)
    except LensError:
        return False
    return True
