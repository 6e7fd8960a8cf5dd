"""Simulated traffic, for testing the monitor's alerts and its storage. None of it is ever shown as a measurement."""

from collections.abc import Iterator

import numpy as np

from dflash_core.monitoring.address import Point
from dflash_core.monitoring.counts import Counts

INTERVAL_S, DRAFTS = 15, 7
KINDS = {2.0: 0.3, 3.0: 0.4, 4.5: 0.3}
"""The acceptance length of each kind of prompt, and its share of the traffic."""
BURST_REQUESTS, BURST_S = 10, 20
"""A burst's mean size, and the mean time until each of its requests arrives."""


def bursty(seconds: float, seed: int, falls_at: float = np.inf, are_alike: bool = False) -> Iterator[Point]:
    """One replica's readings, at one request a second. From `falls_at` on, every acceptance length is a fifth lower.

    With `are_alike`, all requests of a burst are of one kind, so that acceptance swings far more.
    """
    chance, ticks = np.random.default_rng(seed), int(seconds // INTERVAL_S)
    bursts = chance.poisson(seconds / BURST_REQUESTS)
    sizes = chance.geometric(1 / BURST_REQUESTS, bursts)
    times = np.repeat(chance.uniform(0, seconds, bursts), sizes) + chance.exponential(BURST_S, sizes.sum())
    kinds = chance.choice(list(KINDS), bursts if are_alike else len(times), p=list(KINDS.values()))
    lengths = np.repeat(kinds, sizes) if are_alike else kinds
    lengths = lengths * chance.lognormal(0, 0.2, len(times)) * np.where(times >= falls_at, 0.8, 1)
    lengths = lengths.clip(1, DRAFTS + 1)
    steps = np.ceil(chance.lognormal(5.3, 0.8, len(times)) / lengths).astype(int)
    accepted = chance.binomial(steps * DRAFTS, (lengths - 1) / DRAFTS)
    columns = [
        np.bincount((times // INTERVAL_S).astype(int), each, ticks)[:ticks].astype(int).tolist()
        for each in (steps, accepted)
    ]
    for tick, (own_steps, own_accepted) in enumerate(zip(*columns, strict=True)):
        busy_s, known = INTERVAL_S * bool(own_steps), (own_steps * DRAFTS, own_steps, own_accepted)
        counts = Counts(INTERVAL_S, own_steps + own_accepted, 4, 1, busy_s, own_steps, own_accepted, *known)
        yield Point(tick * INTERVAL_S, "replica", counts)
