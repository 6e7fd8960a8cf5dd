"""Benchmarks run in the test's own process."""

from dflash_core.api import generate_config
from dflash_core.jobs.kinds.benchmark import run_benchmark
from dflash_core.pair.pair import open_model, open_pair
from dflash_core.target.target import read_target
from dflash_core.workload.contender import Contender
from dflash_core.workload.request import BenchRequest, Method
from scripts.reporter import MemoryReporter


def request_for(pair, **options):
    drafter, target = pair.drafter.checkpoint.location, pair.target.checkpoint.location
    values = {"drafter": drafter, "target": target, "config": generate_config(pair).document, "dtype": "float32"}
    return BenchRequest(**values | options)


def ran(pair, **options):
    run_benchmark(request_for(pair, **options), reporter := MemoryReporter())
    return reporter


def contender_at(drafter, target):
    """Without a drafter, the target's MTP head."""
    if drafter is None:
        return Contender(Method.MTP, read_target(open_model(str(target))))
    pair = open_pair(str(drafter), str(target))
    return Contender.of(pair, generate_config(pair))
