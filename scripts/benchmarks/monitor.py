"""The monitor on simulated traffic: its false alerts, how soon it finds a fall, and its page after 30 days.

python -m scripts.benchmarks.monitor
"""

import os
import tempfile
import time
from dataclasses import replace
from statistics import median

from dflash_core.monitoring.address import Point
from dflash_core.monitoring.alerts import Alerter
from dflash_core.monitoring.counts import Counts
from dflash_core.monitoring.history import WIDENING, History
from dflash_core.monitoring.kind import MONITOR
from dflash_core.monitoring.records import MonitorRequest
from dflash_core.settings import variable
from dflash_core.store import runs
from dflash_core.store.database import database
from dflash_core.store.run_record import Ending, Status
from scripts.browser import chromium, laptop, visit
from scripts.dashboard import Dashboard
from scripts.traffic import INTERVAL_S, bursty

HOUR_S, DAY_S, REPLICAS = 3600, 86_400, 16


def alert_times(seconds: float, seed: int, are_alike: bool, falls_at: float = float("inf")) -> list[float]:
    alerter = Alerter(INTERVAL_S, None, [])
    for point in bursty(seconds, seed, falls_at, are_alike):
        alerter.add(point)
    return [alert.raised + INTERVAL_S for alert in alerter.alerts]


def delay_s(seed: int, are_alike: bool) -> float:
    """From a fall after six hours of steady service to its alert."""
    times = alert_times(7 * HOUR_S, seed, are_alike, 6 * HOUR_S)
    return min((at - 6 * HOUR_S for at in times if at > 6 * HOUR_S), default=HOUR_S)


def stored_monitor(seconds: float) -> int:
    """A stopped run of REPLICAS. Readings that only wider buckets would still hold are added as their sums."""
    urls, end = [f"http://127.0.0.1:{9000 + each}" for each in range(REPLICAS)], time.time()
    run_id = runs.create_run(MONITOR.name, None, None, MonitorRequest(urls=urls).model_dump_json(), [])
    runs.end_run(run_id, Ending(Status.STOPPED))
    runs.run_folder(run_id).mkdir()
    with database() as db:
        db.execute("UPDATE runs SET created = ? WHERE id = ?", (end - seconds, run_id))
    history, readings = History(runs.run_folder(run_id), INTERVAL_S), list(bursty(seconds, seed=0))
    place = 0
    while place < len(readings):
        size = WIDENING ** sum(len(readings) - place > 400 * WIDENING**tier for tier in range(5))
        counts = sum((each.counts for each in readings[place : place + size]), Counts())
        counts = replace(counts, survived=tuple(counts.accepted * share // 28 for share in range(7, 0, -1)))
        history.add([Point(end - seconds + readings[place].at, url, counts) for url in urls])
        place += size
    return run_id


def opening_s(seconds: float) -> float:
    """The median of first openings after a restart of the dashboard, until every chart is drawn."""
    with tempfile.TemporaryDirectory() as home, chromium() as browser, laptop(browser) as window:
        os.environ[variable("home")] = home
        folder, times = runs.run_folder(stored_monitor(seconds)), []
        for _ in range(3):
            with Dashboard() as dashboard:
                tab = visit(window.new_page(), dashboard.link())
                started = time.perf_counter()
                visit(tab, dashboard.link("monitor")).locator(".st-key-monitor_by_position .barlayer .trace").wait_for()
                times.append(time.perf_counter() - started)
                tab.close()
        size = sum(path.stat().st_size for path in folder.iterdir())
        print(
            f"{seconds / HOUR_S:,.0f} hours of {REPLICAS} replicas: {size / 1e6:.1f} MB, opens in {median(times):.2f} s"
        )
        return median(times)


if __name__ == "__main__":
    for are_alike in (False, True):
        false_alerts = [len(alert_times(30 * DAY_S, seed, are_alike)) for seed in range(4)]
        delays = [delay_s(seed, are_alike) / 60 for seed in range(100)]
        print(
            f"Bursts of {'one kind' if are_alike else 'mixed kinds'}: {false_alerts} false alerts in four times 30 "
            f"days. A fall of 20% is found within ten minutes {sum(each <= 10 for each in delays)} times of 100, and "
            f"after {median(delays):.1f} in the median."
        )
    print(f"30 days take {opening_s(30 * DAY_S) / opening_s(HOUR_S):.2f} times as long to open as one hour")
