"""Saying that a run is waiting for a server, and since when."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dflash_core.workload.reporter import Reporter

NOTICE_AFTER_S = 2
STEP_S = 10


class SilenceNotice:
    """Reports how long a request has been open without any token arriving."""

    def __init__(self, url: str, timeout_s: float, reporter: Reporter) -> None:
        self.url, self.timeout_s, self.reporter = url, timeout_s, reporter
        self.open, self.since, self.is_shown, self.lock = 0, 0.0, False, threading.Lock()
        threading.Thread(target=self._watch, daemon=True).start()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        with self.lock:
            self.since = self.since if self.open else time.monotonic()
            self.open += 1
        try:
            yield
        finally:
            with self.lock:
                self.open -= 1

    def token_arrived(self) -> None:
        self.since = time.monotonic()

    def _watch(self) -> None:
        while True:
            time.sleep(0.25)
            silent_s = time.monotonic() - self.since if self.open else 0
            if silent_s >= NOTICE_AFTER_S:
                at_least = max(NOTICE_AFTER_S, int(silent_s // STEP_S) * STEP_S)
                self.reporter.stage(
                    f"Waiting for {self.url}: no answer for {at_least} s. A request is given {self.timeout_s:g} s."
                )
            elif self.is_shown and self.open:
                self.reporter.stage(f"{self.url} is answering")
            self.is_shown = silent_s >= NOTICE_AFTER_S
