"""Benchmarks run in the test's own process."""

from dflash_core.api import generate_config
from dflash_core.jobs.kinds.benchmark import run_benchmark
from dflash_core.workload.request import BenchRequest
from scripts.reporter import MemoryReporter


def request_for(pair, **options):
    drafter, target = pair.drafter.checkpoint.location, pair.target.checkpoint.location
    values = {"drafter": drafter, "target": target, "config": generate_config(pair).document, "dtype": "float32"}
    return BenchRequest(**values | options)


def ran(pair, **options):
    run_benchmark(request_for(pair, **options), reporter := MemoryReporter())
    return reporter
