"""Acceptance from a server's Prometheus counters, for servers that do not report it with each request."""

import math
import time

from dflash_core.benchmark.server.client import ServerClient
from dflash_core.engines.server.acceptance import IMPOSSIBLE, Counters, is_plausible
from dflash_core.runs.records import Acceptance

SETTLE_S = 0.2
SETTLE_TRIES = 5
TOLERATED_TOKENS = 0.01


class PassCounter:
    """How much the server's counters have grown since this object was made. They include other clients' traffic."""

    def __init__(self, client: ServerClient) -> None:
        self.client, self.was_reset, self.is_impossible = client, False, False
        self.start = self.last = self._settled()

    def so_far(self) -> Acceptance | None:
        return self._acceptance(self._growth(self.client.counters()))

    def final(self, own_tokens: int, per_request: list[Acceptance]) -> tuple[Acceptance | None, list[str]]:
        """Return the pass's acceptance, or None if the requests' own counts say it all, and the caveats to show."""
        growth = self._growth(self._settled())
        generated = growth.get((self.client.engine.generated_counter, None)) if growth else None
        caveats = []
        if self.was_reset or (generated is not None and generated < own_tokens * (1 - TOLERATED_TOKENS)):
            self.was_reset = True
            reset = "The server's counters were reset, or missed requests, during the run, so acceptance is unknown."
            return None, [] if per_request else [reset]
        if generated is not None and generated > own_tokens * (1 + TOLERATED_TOKENS):
            spoilt = "timings" if per_request else "timings and acceptance"
            caveats.append(
                f"Other clients used the server during the run: it generated {generated:,.0f} tokens, of which "
                f"{own_tokens:,} were ours. Their traffic is in the {spoilt}."
            )
        counted = None if any(each.survived for each in per_request) else self._acceptance(growth)
        if self.is_impossible and not per_request:
            caveats.append(f"The server's counters hold {IMPOSSIBLE}, so acceptance is unknown.")
        if counted and not per_request:
            caveats.append("Acceptance is from the server's counters, so it has no interval and no split by category.")
        return counted, caveats

    def _settled(self) -> Counters | None:
        """Read until the counters stop changing. A server updates them just after it has answered."""
        counters = self.client.counters()
        for _ in range(SETTLE_TRIES if counters else 0):
            time.sleep(SETTLE_S)
            counters, before = self.client.counters(), counters
            if counters == before:
                break
        return counters

    def _growth(self, now: Counters | None) -> Counters | None:
        if now is None or self.start is None or self.last is None:
            return None
        self.was_reset |= any(now.get(key, 0) < value for key, value in self.last.items())
        self.last = now
        return None if self.was_reset else {key: value - self.start.get(key, 0) for key, value in now.items()}

    def _acceptance(self, growth: Counters | None) -> Acceptance | None:
        if not growth:
            return None
        counted = self.client.engine.counted(growth)
        generated = growth.get((self.client.engine.generated_counter, None), math.inf)
        # Each request generates a token, so there are at most that many of them.
        self.is_impossible = bool(counted.steps) and not is_plausible(counted, generated, requests=generated)
        return counted if counted.steps and not self.is_impossible else None
