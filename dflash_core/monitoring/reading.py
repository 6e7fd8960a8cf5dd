"""One reading of a server's /metrics, with Prometheus's own parser."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from dflash_core.engines.registry import SERVERS
from dflash_core.engines.server.connection import Connection
from dflash_core.errors import RunError
from dflash_core.formatting import human_bytes

TIMEOUT_S = 10
MAX_METRICS_BYTES = 20_000_000
MOST_REPLICAS, MOST_POSITIONS = 64, 255
REPLICA_LABELS = ("instance", "pod", "replica", "engine")
"""Those by which vLLM, and the programs that gather several servers' metrics, tell replicas apart."""
WHOLE_COUNT = {"tp_rank": "0", "pp_rank": "0", "priority": ""}
"""SGLang repeats its requests at once for each rank, and splits them by priority. These labels mark the whole."""
ENGINE_BY_PREFIX = {server.generated_counter.partition(":")[0]: server for server in SERVERS}


class SeriesKey(NamedTuple):
    prefix: str
    labels: str
    """Those of REPLICA_LABELS that it has, as text."""


@dataclass
class Series:
    """One engine's counters, summed over their other labels."""

    counters: Counter[tuple[str, int | None]] = field(default_factory=Counter)
    running: float | None = None


@dataclass
class Reading:
    series: dict[SeriesKey, Series] = field(default_factory=dict)
    models: set[str] = field(default_factory=set)
    started: str | None = None
    """Tells one process from another. It is a Unix time, except from llama.cpp. Several servers give none."""


def read_metrics(url: str, api_key: str) -> Reading:
    """On a new connection each time, so that a load balancer shows itself. Raises RunError with the cause."""
    connection = Connection(url, "a server's /metrics", api_key, TIMEOUT_S)
    with connection.translating_errors(), connection.http, connection.http.stream("GET", "/metrics") as response:
        if response.status_code in (404, 501):
            raise RunError(f"{url} has no /metrics. Start SGLang with --enable-metrics, and llama.cpp with --metrics.")
        body = bytearray()
        for piece in connection.checked(response).iter_bytes():
            body += piece
            if len(body) > MAX_METRICS_BYTES:
                raise RunError(f"{url} sent metrics of over {human_bytes(MAX_METRICS_BYTES)}.")
        reading = parsed(body.decode())
        reading.started = reading.started or response.headers.get("Process-Start-Time-Unix")
    if len(reading.series) > MOST_REPLICAS:
        raise RunError(f"{url} has {len(reading.series):,} replicas, and the limit is {MOST_REPLICAS}.")
    return reading


def parsed(text: str) -> Reading:
    reading, starts = Reading(), []
    for family in text_string_to_metric_families(text):
        for sample in (each for each in family.samples if math.isfinite(each.value)):
            if sample.name in ("process_start_time_seconds", "vllm:generation_tokens_created"):
                starts.append(sample.value)
            elif (prefix := sample.name.partition(":")[0]) in ENGINE_BY_PREFIX:
                _add(reading, prefix, sample)
    reading.started = str(min(starts)) if starts else None
    return reading


def _add(reading: Reading, prefix: str, sample: Sample) -> None:
    engine, labels = ENGINE_BY_PREFIX[prefix], sample.labels
    is_counter = sample.name == engine.generated_counter or (
        sample.name.endswith("_total") and sample.name.startswith((f"{prefix}:spec_", f"{prefix}:num_requests_"))
    )
    is_gauge = sample.name == engine.running_gauge and all(labels.get(name, v) == v for name, v in WHOLE_COUNT.items())
    if not (is_counter or is_gauge):
        return
    key = SeriesKey(prefix, ", ".join(f"{name} {labels[name][:60]}" for name in REPLICA_LABELS if name in labels))
    series, position = reading.series.setdefault(key, Series()), labels.get("position")
    reading.models |= {labels["model_name"][:200]} if "model_name" in labels else set()
    if is_gauge:
        series.running = (series.running or 0) + sample.value
    elif position is None or int(position) < MOST_POSITIONS:
        series.counters[sample.name, None if position is None else int(position)] += int(sample.value)
