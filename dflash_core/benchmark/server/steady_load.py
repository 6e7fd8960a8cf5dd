"""Keeping a server under a steady load, so that every measured request runs beside as many others as was asked."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from itertools import count

from dflash_core.benchmark.server.client import ServerClient
from dflash_core.benchmark.server.failures import FailureCount
from dflash_core.errors import RunError
from dflash_core.runs.records import Failures, Record, Variant

WARM_UP_TOKENS = 24


@dataclass(frozen=True)
class PlannedRequest:
    prompt: int
    limit: int
    is_measured: bool = False


class SteadyLoad:
    def __init__(
        self,
        client: ServerClient,
        variant: Variant,
        failed: FailureCount,
        report: Callable[[Failures], None],
        keeps_prompts_unseen: bool,
    ):
        """With `keeps_prompts_unseen`, no filler sends a prompt before that prompt has been measured."""
        self.client, self.variant, self.failed, self.report = client, variant, failed, report
        self.keeps_prompts_unseen = keeps_prompts_unseen
        self.prompts, self.limit = len(client.request.prompts), client.request.max_new_tokens
        self.open: dict[Future[Record | None], PlannedRequest] = {}
        self.filler_tokens = 0
        """Generated since the warm-up for requests that were not measured."""

    def warm_up(self) -> None:
        planned_requests = (
            PlannedRequest(prompt, min(self.limit, WARM_UP_TOKENS)) for prompt in range(self.variant.concurrency)
        )
        list(self._run(planned_requests))
        self.filler_tokens = self.failed.wasted_tokens = 0

    def measure(self) -> Iterator[Record]:
        return self._run(self._steady_requests())

    def _steady_requests(self) -> Iterator[PlannedRequest]:
        """The measured requests, between unmeasured fillers.

        The first fillers have staggered lengths, so that requests do not all start together. The last ones keep the
        load up until every measured request has ended.
        """
        at_once = self.variant.concurrency
        for place in range(at_once if at_once > 1 and not self.keeps_prompts_unseen else 0):
            yield PlannedRequest(self.prompts - 1 - place, max(1, self.limit * (place + 1) // at_once))
        yield from (PlannedRequest(prompt, self.limit, is_measured=True) for prompt in range(self.prompts))
        for place in count():
            if not (running := {planned.prompt for planned in self.open.values() if planned.is_measured}):
                return
            if not (self.keeps_prompts_unseen and place % self.prompts in running):
                yield PlannedRequest(place % self.prompts, self.limit)

    def _run(self, planned_requests: Iterator[PlannedRequest]) -> Iterator[Record]:
        """After a fatal error no new request starts, but those that still finish are kept."""
        faults: list[RunError] = []
        with ThreadPoolExecutor(self.variant.concurrency) as pool:

            def refill() -> None:
                while (
                    not faults
                    and len(self.open) < self.variant.concurrency
                    and (planned := next(planned_requests, None))
                ):
                    complete = partial(self.client.complete, planned.prompt, self.variant, planned.limit)
                    self.open[pool.submit(self.failed.attempt, complete, planned.is_measured)] = planned

            refill()
            while self.open:
                records = []
                for future in wait(self.open, return_when=FIRST_COMPLETED).done:
                    planned = self.open.pop(future)
                    try:
                        record = future.result()
                    except RunError as error:
                        faults.append(error)
                        continue
                    if record and planned.is_measured:
                        records.append(record)
                    elif record:
                        self.filler_tokens += record.new_tokens
                refill()  # Before the records are stored, which takes a moment.
                self.report(self.failed.failures)
                yield from records
        if faults:
            raise faults[0]
