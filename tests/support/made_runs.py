"""Benchmarks made by hand, whose figures can be worked by hand."""

from dflash_core.benchmark.request import BenchRequest
from dflash_core.runs.records import Variant
from dflash_core.store.run_record import Run, Status
from tests.support.jobs import asking, record


def passes(method, drafts, accepted, seconds, load=1, jitter=0.001):
    """Each request yields 25 tokens: one from the prefill, which takes 0.1 s, and the rest in equal steps."""
    variant = Variant(method=method, drafts=drafts, concurrency=load)
    steps = None if variant.is_baseline else [accepted] * (24 // (accepted + 1))
    times = [seconds and seconds * (1 + jitter * (-1) ** prompt) for prompt in range(8 * load)]
    return [record(prompt, steps, each, variant, new_tokens=25) for prompt, each in enumerate(times)]


def plain(seconds=2.5, load=1):
    return passes("plain", 0, 0, seconds, load)


def named(name, records):
    """The same, as one of several drafters."""
    return [
        each.model_copy(update={"variant": each.variant.model_copy(update={"checkpoint": name})}) for each in records
    ]


def request_of(records, **options):
    """For a running server, so that no file is needed."""
    speculating = (each.variant for each in records if not each.variant.is_baseline)
    contenders = [{"method": m, "name": n} for m, n in dict.fromkeys((v.method, v.checkpoint) for v in speculating)]
    prompts = asking(*map(str, range(1 + max(each.prompt for each in records))))
    values = {"engine": "vllm", "url": "http://127.0.0.1:9", "contenders": contenders, "prompts": prompts}
    return BenchRequest(**values | options)


def results_of(results_type, *groups, status=Status.FINISHED):
    records = [each for group in groups for each in group]
    run = Run(1, 0, "", status, None, None, [], [], False, "{}", "{}", None, False, "")
    return results_type(run, request_of(records), records, [])
