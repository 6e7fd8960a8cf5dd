"""Benchmarks run in the test's own process."""

from dflash_core.api import generate_config
from dflash_core.benchmark.request import BenchRequest
from dflash_core.pair.pair import ConfiguredPair, open_model, open_pair
from dflash_core.runs.contender import Contender
from dflash_core.runs.contender_list import contender_list
from dflash_core.runs.request import Method
from dflash_core.target.target import read_target
from scripts.reporter import MemoryReporter, run_benchmark


def request_for(pair, config=None, others=(), **options):
    """`others` are further contenders: methods, or drafters' locations."""
    contenders = contender_list(pair.target, [ConfiguredPair(pair, config or generate_config(pair)), *others])
    values = {"target": pair.target.checkpoint.location, "contenders": contenders, "dtype": "float32"}
    return BenchRequest.model_validate(values | options, extra="forbid")


def ran(pair, **options):
    run_benchmark(request_for(pair, **options), reporter := MemoryReporter())
    return reporter


def contender_at(drafter, target):
    """Without a drafter, the target's MTP head."""
    if drafter is None:
        return Contender(Method.MTP, read_target(open_model(str(target))))
    pair = open_pair(str(drafter), str(target))
    return Contender.of(pair, generate_config(pair))
