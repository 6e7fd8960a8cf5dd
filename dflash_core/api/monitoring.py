"""Watching running servers."""

from collections.abc import Sequence
from dataclasses import dataclass

from dflash_core.api.running import finished_job
from dflash_core.checkpoint.files import no_progress
from dflash_core.kinds import load_results
from dflash_core.monitoring.alerts import Alert
from dflash_core.monitoring.kind import MONITOR, monitor_request
from dflash_core.monitoring.records import USUAL_INTERVAL_S


@dataclass(frozen=True)
class MonitorResult:
    """Pooled over the whole time and all replicas. A figure is None where no engine exposed it."""

    run_id: int
    verdict: str
    acceptance_length: float | None
    acceptance_rate: float | None
    tokens_per_s: float | None
    by_position: list[float]
    alerts: list[Alert]


def monitor(
    urls: Sequence[str],
    *,
    duration_s: float,
    interval_s: float = USUAL_INTERVAL_S,
    against: int | None = None,
    api_key: str = "",
    name: str = "",
) -> MonitorResult:
    """Read these servers' counters for so long. `against` is a stored benchmark, below which it alerts too."""
    reference = None if against is None else load_results(against)
    request = monitor_request(
        [urls] if isinstance(urls, str) else urls, reference, interval_s=interval_s, duration_s=duration_s
    )
    job = finished_job(MONITOR, request, no_progress, name, api_key)
    overall = (stored := job.result()).overall
    figures = (overall.acceptance_length, overall.acceptance_rate, overall.tokens_per_s, overall.by_position)
    return MonitorResult(job.run_id, stored.verdict, *figures, stored.facts.alerts)
