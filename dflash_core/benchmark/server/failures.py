"""A server that stays up but fails requests or goes silent: counting that, and saying so."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from dflash_core.engines.server.retries import TryAgainError, retried
from dflash_core.errors import RunError
from dflash_core.runs.records import Failures
from dflash_core.runs.reporter import Reporter

MOST_UNANSWERED_IN_A_ROW = 3
Answer = TypeVar("Answer")


class UselessAnswerError(RunError):
    """The answer was aborted, empty or miscounted. Its prompt is left out, and not sent again."""

    def __init__(self, message: str, tokens: int = 0) -> None:
        super().__init__(message)
        self.tokens = tokens


class FailureCount:
    """The failures of one pass over the prompts. The pass's threads share it."""

    def __init__(self, prompts: int, reporter: Reporter) -> None:
        self.prompts, self.reporter, self.lock = prompts, reporter, threading.Lock()
        self.failures, self.in_a_row = Failures(), 0
        self.wasted_tokens = 0
        """Tokens that the server generated for useless answers."""

    def attempt(self, send: Callable[[], Answer], is_measured: bool) -> Answer | None:
        """Return the answer, or None if the request failed. Raises RunError once too many have failed."""
        try:
            answer = retried(send, self.reporter, self._count)
        except (TryAgainError, UselessAnswerError) as error:
            self._count(error, is_unanswered=is_measured)
            with self.lock:
                self.in_a_row += isinstance(error, TryAgainError)
                self.wasted_tokens += error.tokens if isinstance(error, UselessAnswerError) else 0
            if self.in_a_row >= MOST_UNANSWERED_IN_A_ROW or self.failures.prompts > self.prompts / 2:
                raise RunError(f"Too many requests failed. {error}") from None
            return None
        self.in_a_row = 0
        return answer

    def _count(self, error: RunError, is_unanswered: bool = False) -> None:
        with self.lock:
            before = self.failures
            self.failures = Failures(
                attempts=before.attempts + 1,
                prompts=before.prompts + is_unanswered,
                first_cause=before.first_cause or str(error),
            )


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
