"""The replay engine. It records its trace with the built-in engine, so it loads the same targets in the same memory."""

from collections.abc import Iterator, Sequence

from dflash_core.engines.builtin import Builtin
from dflash_core.workload.contender import Contender
from dflash_core.workload.records import Record
from dflash_core.workload.reporter import Reporter
from dflash_core.workload.request import BenchRequest


class Replay(Builtin):
    name, label = "replay", "Replay"
    description = "Acceptance only, from a recording of the target's answers. The target loads only once."
    uses_traces = True

    def records(self, request: BenchRequest, contenders: Sequence[Contender], reporter: Reporter) -> Iterator[Record]:
        from dflash_core.calibrate.replay_benchmark import replayed_records  # Loads torch.

        with self.suggesting_alternatives():
            yield from replayed_records(request, contenders, reporter)
