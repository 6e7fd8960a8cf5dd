"""The one list of engines."""

from dflash_core.engines.authors import Authors
from dflash_core.engines.builtin import Builtin
from dflash_core.engines.engine import BenchmarkEngine, Engine
from dflash_core.engines.llamacpp import LlamaCpp
from dflash_core.engines.replay import Replay
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.engines.sglang import Sglang
from dflash_core.engines.vllm import Vllm
from dflash_core.errors import InputError
from dflash_core.formatting import format_value

SERVERS: list[ServerEngine] = [Vllm(), Sglang(), LlamaCpp()]
REPLAY = Replay(alternatives=SERVERS)
ENGINES: list[Engine] = [Authors(), Builtin(alternatives=SERVERS), REPLAY, *SERVERS]


def reviewed_engines() -> dict[str, Engine]:
    """The engines that get a verdict in a review, by name."""
    return {engine.name: engine for engine in ENGINES if engine.review_label}


def benchmark_engines() -> dict[str, BenchmarkEngine]:
    return {engine.name: engine for engine in ENGINES if isinstance(engine, BenchmarkEngine)}


def benchmark_engine(name: str) -> BenchmarkEngine:
    if name not in (engines := benchmark_engines()):
        raise InputError(f"engine cannot be {format_value(name, 60)}: it must be one of {', '.join(engines)}.")
    return engines[name]
