"""Keeping a server under a steady load, so that every measured request runs beside as many others as was asked."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from itertools import count

from dflash_core.engines.server.client import ServerClient
from dflash_core.engines.server.retries import FailureCount
from dflash_core.errors import RunError
from dflash_core.workload.records import Failures, Record, Variant

WARM_UP_TOKENS = 24


@dataclass(frozen=True)
class PlannedRequest:
    prompt: int
    limit: int
    is_measured: bool = False


class SteadyLoad:
    def __init__(
        self, client: ServerClient, variant: Variant, failed: FailureCount, report: Callable[[Failures], None]
    ):
        self.client, self.variant, self.failed, self.report = client, variant, failed, report
        self.prompts, self.limit = len(client.request.prompts), client.request.max_new_tokens
        self.open: dict[Future[Record | None], PlannedRequest] = {}
        self.filler_tokens = 0
        """Generated since the warm-up for requests that were not measured."""

    def warm_up(self) -> None:
        asks = (PlannedRequest(prompt, min(self.limit, WARM_UP_TOKENS)) for prompt in range(self.variant.concurrency))
        list(self._run(asks))
        self.filler_tokens = self.failed.wasted_tokens = 0

    def measure(self) -> Iterator[Record]:
        return self._run(self._steady_asks())

    def _steady_asks(self) -> Iterator[PlannedRequest]:
        """Fillers of staggered lengths lead, so that requests do not start in step. More hold the load to the end."""
        at_once = self.variant.concurrency
        for place in range(at_once if at_once > 1 else 0):
            yield PlannedRequest(self.prompts - 1 - place, max(1, self.limit * (place + 1) // at_once))
        yield from (PlannedRequest(prompt, self.limit, is_measured=True) for prompt in range(self.prompts))
        for place in count():
            if not any(ask.is_measured for ask in self.open.values()):
                return
            yield PlannedRequest(place % self.prompts, self.limit)

    def _run(self, asks: Iterator[PlannedRequest]) -> Iterator[Record]:
        """After a fault that ends the run no request starts, but those that still finish are kept."""
        faults: list[RunError] = []
        with ThreadPoolExecutor(self.variant.concurrency) as pool:

            def refill() -> None:
                while not faults and len(self.open) < self.variant.concurrency and (ask := next(asks, None)):
                    complete = partial(self.client.complete, ask.prompt, self.variant, ask.limit)
                    self.open[pool.submit(self.failed.attempt, complete, ask.is_measured)] = ask

            refill()
            while self.open:
                records = []
                for future in wait(self.open, return_when=FIRST_COMPLETED).done:
                    ask = self.open.pop(future)
                    try:
                        record = future.result()
                    except RunError as error:
                        faults.append(error)
                        continue
                    if record and ask.is_measured:
                        records.append(record)
                    elif record:
                        self.filler_tokens += record.new_tokens
                refill()  # Before the records are stored, which takes a moment.
                self.report(self.failed.failures)
                yield from records
        if faults:
            raise faults[0]
