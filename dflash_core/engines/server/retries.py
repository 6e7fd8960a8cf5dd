"""Requests that a server fails while it stays up: trying them again within a bound, and counting them."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar

from dflash_core.errors import RunError
from dflash_core.workload.records import Failures
from dflash_core.workload.reporter import Reporter

PAUSES_S = (0.5, 1, 2)
"""The pause before each retry, unless the server asks for a longer one."""
LONGEST_PAUSE_S = 120
MOST_UNANSWERED_IN_A_ROW = 3
Answer = TypeVar("Answer")


class UselessAnswerError(RunError):
    """The answer was aborted, empty or miscounted. Its prompt is left out, and not sent again."""

    def __init__(self, message: str, tokens: int = 0) -> None:
        super().__init__(message)
        self.tokens = tokens


class TryAgainError(RunError):
    """The server is busy, or failed this once."""

    def __init__(self, message: str, retry_after: str = "") -> None:
        super().__init__(message)
        self.pause_s = _seconds(retry_after)


def _seconds(retry_after: str) -> float:
    """The header has seconds or a date."""
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0


def retried(
    send: Callable[[], Answer], reporter: Reporter, count: Callable[[RunError], None] = lambda _: None
) -> Answer:
    """Call `send`, and again after a TryAgainError. `count` is called for each failure that is retried."""
    for usual_s in PAUSES_S:
        try:
            return send()
        except TryAgainError as error:
            if (pause_s := max(usual_s, error.pause_s)) > LONGEST_PAUSE_S:
                raise RunError(
                    f"{error} It asks for a pause of {pause_s:,.0f} s, and the limit is {LONGEST_PAUSE_S}."
                ) from None
            count(error)
            reporter.stage(f"Trying again in {pause_s:.3g} s, since {error}")
            time.sleep(pause_s)
    return send()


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
