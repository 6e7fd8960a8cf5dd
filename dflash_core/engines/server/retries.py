"""Sending a request again, within a bound, to a server that is busy or failed once."""

import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar, cast

from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from dflash_core.errors import RunError
from dflash_core.runs.reporter import Reporter

RETRIES = 3
USUAL_PAUSE = wait_exponential(multiplier=0.5)
"""0.5, 1 and 2 seconds, unless the server asks for a longer one."""
LONGEST_PAUSE_S = 120
Answer = TypeVar("Answer")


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

    def failure(state: RetryCallState) -> TryAgainError:
        return cast(TryAgainError, state.outcome and state.outcome.exception())

    def announce(state: RetryCallState) -> None:
        error, pause_s = failure(state), state.upcoming_sleep
        if pause_s > LONGEST_PAUSE_S:
            raise RunError(f"{error} It asks for a pause of {pause_s:,.0f} s, and the limit is {LONGEST_PAUSE_S}.")
        count(error)
        reporter.stage(f"Trying again in {pause_s:.3g} s, since {error}")

    return Retrying(
        retry=retry_if_exception_type(TryAgainError),
        stop=stop_after_attempt(1 + RETRIES),
        wait=lambda state: max(USUAL_PAUSE(state), failure(state).pause_s),
        before_sleep=announce,
        reraise=True,
    )(send)
