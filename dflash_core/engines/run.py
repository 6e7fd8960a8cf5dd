"""The interface: an engine is a module whose `records(request, reporter)` yields one record a request."""

from collections.abc import Iterator
from importlib import import_module
from typing import Protocol, cast

from dflash_core.workload.records import Record
from dflash_core.workload.reporter import Reporter
from dflash_core.workload.request import BenchRequest, Engine

# Imported by name when needed, so that a server run does not load torch.
MODULES = {
    Engine.TORCH: "decode.benchmark",
    Engine.REPLAY: "calibrate.replay_benchmark",
    Engine.VLLM: "engines.server.benchmark",
    Engine.SGLANG: "engines.server.benchmark",
}


class EngineModule(Protocol):
    def records(self, request: BenchRequest, reporter: Reporter) -> Iterator[Record]: ...


def run_benchmark(request: BenchRequest, reporter: Reporter) -> None:
    engine = cast(EngineModule, import_module(f"dflash_core.{MODULES[request.engine]}"))
    for record in engine.records(request, reporter):
        reporter.record(record)
