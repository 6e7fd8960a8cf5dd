"""A monitor in its worker. Each address is read by a thread of its own, so that one that hangs delays no other."""

import math
import queue
import threading
import time

from dflash_core.errors import RunError
from dflash_core.jobs.kind import Work
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.monitoring.address import CHANGING, Address, Point
from dflash_core.monitoring.alerts import Alert, Alerter
from dflash_core.monitoring.history import History
from dflash_core.monitoring.reading import ENGINE_BY_PREFIX, Reading, read_metrics
from dflash_core.monitoring.records import AWAY, MOST_EVENTS, AddressState, Event, MonitorFacts, MonitorRequest

Arrival = tuple[str, float, Reading | Exception] | None
"""An address, the time, and what it gave. None says that a thread has ended."""


class Watcher:
    def __init__(self, request: MonitorRequest, reporter: StoreReporter) -> None:
        """A monitor that was started again goes on with all that it had."""
        self.request, self.reporter = request, reporter
        earlier = MonitorFacts.model_validate_json(reporter.load_run(reporter.run_id).facts_json)
        self.states, self.events, self.alerts = dict(earlier.addresses), list(earlier.events), list(earlier.alerts)
        self.history = History(reporter.folder, request.interval_s)
        self.addresses = {url: Address(url, request.interval_s) for url in request.urls}
        self._recall_levels()
        self._report()

    def _recall_levels(self) -> None:
        self.alerter = Alerter(self.request.interval_s, self.request.reference, self.alerts)
        for point in self.history.all_points():
            if not any(_was_low(point, alert) for alert in self.alerts):
                self.alerter.remember(point)

    def run(self) -> None:
        arrivals, request = queue.Queue[Arrival](), self.request
        end = time.time() + (request.duration_s or math.inf)
        self.reporter.stage("Reading the counters")
        for url in request.urls:
            threading.Thread(target=self._read_until, args=(url, end, arrivals), daemon=True).start()
        for _ in request.urls:
            while arrival := arrivals.get():
                self.take(*arrival)
        if not any(each.engines for each in self.states.values()):
            causes = " ".join(each.cause for each in self.states.values())
            raise RunError(f"No counter of vLLM, SGLang or llama.cpp was ever read. {causes}".strip())

    def _read_until(self, url: str, end: float, arrivals: queue.Queue[Arrival]) -> None:
        """At once, then early in each of the history's buckets, and at the end."""
        interval, at = self.request.interval_s, 0.0
        while at < end:
            at = time.time()
            try:
                arrivals.put((url, at, read_metrics(url, self.reporter.api_key)))
            except Exception as error:
                arrivals.put((url, at, error))
            now = time.time()
            time.sleep(max(0.0, min(end, (now // interval + 1.05) * interval) - now))
        arrivals.put(None)

    def take(self, url: str, at: float, found: Reading | Exception) -> None:
        address, before = self.addresses[url], self.states.get(url, AddressState(state=""))
        if isinstance(found, RunError):
            address.missed()
            state, has_alerted = before.model_copy(update={"state": AWAY, "cause": str(found)}), False
            events = [] if before.state == AWAY else [str(found)]
        elif isinstance(found, Exception):
            raise found
        else:
            events, has_alerted = self._count(address, found, at)
            events = [f"{url} answers again.", *events] if before.state == AWAY else events
            engines = sorted({ENGINE_BY_PREFIX[key.prefix].name for key in found.series}) or before.engines
            state = AddressState(state=address.state, engines=engines, models=sorted(found.models) or before.models)
        if events or has_alerted or state != before:
            self.states[url] = state
            self.events += [Event(at=at, text=text) for text in events]
            self._report()

    def _count(self, address: Address, reading: Reading, at: float) -> tuple[list[str], bool]:
        update = address.update(reading, at)
        self.history.add([*update.points, *(each._replace(counts=-each.counts) for each in update.retracted)])
        if update.retracted:
            since = update.retracted[0].at
            self.alerts[:] = [each for each in self.alerts if each.raised < since]  # Any that is true comes again.
            self._recall_levels()
        if update.has_restarted and address.state != CHANGING:
            self.alerter.note_restart(address.url)
        changes = [self.alerter.add(point) for point in update.points]
        return update.events, any(changes)

    def _report(self) -> None:
        del self.events[:-MOST_EVENTS]
        self.alerts[:] = [each for age, each in enumerate(self.alerts[::-1]) if age < MOST_EVENTS or not each.cleared][
            ::-1
        ]
        self.reporter.add_facts(MonitorFacts(addresses=self.states, events=self.events, alerts=self.alerts))


def _was_low(point: Point, alert: Alert) -> bool:
    """Such a point is no part of the usual level. While an alert is open, it is what shows that it still holds."""
    is_within = alert.cleared is not None and alert.raised - alert.window_s <= point.at <= alert.cleared
    return is_within and alert.replica == point.replica


WORK = Work(MonitorRequest, lambda request, reporter: Watcher(request, reporter).run())
