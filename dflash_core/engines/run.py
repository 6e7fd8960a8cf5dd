"""The interface: an engine is a module whose `records(request, reporter)` yields one record a request."""

from collections.abc import Iterator
from importlib import import_module
from typing import Protocol, cast

from dflash_core.measure.records import Record
from dflash_core.measure.reporter import Reporter
from dflash_core.measure.request import BenchRequest, Engine

# Imported by name when needed, so that a server run does not load torch.
MODULES = {Engine.TORCH: "builtin", Engine.REPLAY: "replay", Engine.VLLM: "server", Engine.SGLANG: "server"}


class EngineModule(Protocol):
    def records(self, request: BenchRequest, reporter: Reporter) -> Iterator[Record]: ...


def run_benchmark(request: BenchRequest, reporter: Reporter) -> None:
    engine = cast(EngineModule, import_module(f"dflash_core.engines.{MODULES[request.engine]}"))
    for record in engine.records(request, reporter):
        reporter.record(record)
