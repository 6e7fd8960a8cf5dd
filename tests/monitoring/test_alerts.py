from dataclasses import replace

import pytest

from dflash_core.monitoring.address import Point
from dflash_core.monitoring.alerts import Alerter, Measured, Reference
from dflash_core.monitoring.counts import NOTHING, Counts
from dflash_core.monitoring.history import History
from dflash_core.monitoring.records import MonitorFacts
from dflash_core.monitoring.results import MonitorRun
from dflash_core.store import runs
from dflash_lens.app.charts.monitoring import monitor_charts
from scripts.benchmarks.monitor import DAY_S, alert_times, delay_s, stored_monitor


class Fed:
    def __init__(self, reference=None, interval_s=15):
        self.alerter, self.at = Alerter(interval_s, reference, []), 0

    def __call__(self, readings, length, drafts=7, load=1, replicas="a"):
        accepted, seconds = round(1000 * (length - 1)), self.alerter.interval_s
        for _ in range(readings):
            self.at += seconds
            for replica in replicas:
                self.alerter.add(
                    Point(
                        self.at,
                        replica,
                        Counts(seconds, 0, load, 1, seconds, 1000, accepted, 1000 * drafts, 1000, accepted),
                    )
                )
        return [(each.replica, each.kind) for each in self.alerter.alerts if not each.cleared]


def test_thirty_days_of_steady_bursts_raise_nothing_and_a_fall_of_a_fifth_is_found_in_ten_minutes():
    assert alert_times(30 * DAY_S, seed=0, are_alike=False) == []
    assert max(delay_s(seed, are_alike=False) for seed in range(20)) <= 600


def test_an_alert_needs_a_fall_that_stays_says_what_changed_and_clears():
    feed = Fed()
    assert not feed(100, 3) + feed(6, 1.2) + feed(400, 3) + feed(100, 2.8) + feed(100, 2, drafts=3) + feed(400, 3)
    assert feed(34, 2) == feed(2000, 2) == [("a", "own level")] and not feed(40, 3)
    feed.alerter.note_restart("a")
    assert feed(34, 2.2)
    first, second = feed.alerter.alerts
    assert "below the 2.9" in first.message and "Adapt" in first.advice and "Calibrate" in second.advice


def test_a_slow_drift_is_found_and_the_pool_has_its_own_alert():
    feed = Fed(interval_s=150)
    feed(3 * 576, 3, replicas="ab")
    for hour in range(72):
        found = feed(24, 3 - hour / 100, replicas="ab")
    assert {replica for replica, _ in found} == {"a", "b", "all replicas"}


def test_a_stored_run_and_its_break_even_hold_for_their_own_draft_length_and_load():
    def alerts(length, **options):
        loads = {1: 1.4, 16: 3.2}
        settings = [
            Measured(drafts=7, concurrency=n, acceptance_length=3, margin=0.1, break_even=even)
            for n, even in loads.items()
        ]
        return [kind for _, kind in Fed(Reference(run=4, settings=settings))(40, length, **options)]

    assert [alerts(3), alerts(2.5), alerts(2.5, drafts=3)] == [[], ["stored run"], []]
    assert [alerts(3, load=load) for load in (4, 12, 64)] == [[], ["break-even"], []]


def test_thinning_loses_no_count_and_a_gap_is_drawn_as_a_gap(tmp_path):
    history, one = History(tmp_path, 15), Counts(15, 30, 1, 1, 15, 10, 20, 40, 10, 20, (9, 7, 3, 1))
    times = [15 * tick for tick in range(3000) if not 2900 <= tick < 2910]
    for start in range(0, len(times), 100):
        history.add([Point(at, "a", one) for at in times[start : start + 100]])
    points = history.all_points()
    assert sum((each.counts for each in points), NOTHING) == history.totals()["a"] and len(points) < 900
    assert history.totals()["a"].steps == 10 * len(times) and history.totals()["a"].by_position == [0.9, 0.7, 0.3, 0.1]

    history.add([Point(15 * 3001, "a", replace(one, seconds=30))])  # Only late.
    view = history.view(15 * 2890, history.latest())
    (line,) = monitor_charts(view, MonitorFacts(), 0, 0)["tokens_per_s"].data
    assert line.y == (2,) * 10 + (None,) + (2,) * 90 + (1,)


@pytest.mark.slow
def test_thirty_days_of_sixteen_replicas_are_small_and_drawn_from_as_few_points_as_an_hour():
    stored = MonitorRun(runs.load_run(stored_monitor(30 * DAY_S)))
    view = stored.history.view(stored.run.created, stored.history.latest())
    assert len(view.replicas) == 16 and max(map(len, view.replicas.values())) <= 240
    assert sum(path.stat().st_size for path in runs.run_folder(1).iterdir()) < 100e6
