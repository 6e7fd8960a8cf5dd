"""Requests, records and waiting."""

import psutil

from dflash_core.benchmark.kind import BENCHMARK
from dflash_core.benchmark.request import BenchRequest
from dflash_core.calibration.results import CalibrationRun
from dflash_core.jobs.job import Job
from dflash_core.jobs.launch import start_job
from dflash_core.kinds import load_results
from dflash_core.prompts.prompt import user_prompt
from dflash_core.runs.records import Acceptance, Record, Variant
from dflash_core.store import runs
from scripts.dashboard import eventually

DFLASH = Variant(method="dflash", drafts=4)


def asking(*texts):
    return [user_prompt(text) for text in texts]


def attached(stub, count=4, **changes):
    prompts = asking(*(f"Question {number}" for number in range(count)))
    return BenchRequest(**{"engine": stub.kind, "url": stub.url, "prompts": prompts} | changes)


def record(prompt, accepted=None, seconds=1.0, variant=None, **changes):
    """With `accepted`, a DFlash request whose steps accepted so many drafts. Else ten tokens of plain decoding."""
    tokens = 10 if accepted is None else 1 + len(accepted) + sum(accepted)
    values = {
        "variant": variant or (Variant() if accepted is None else DFLASH),
        "prompt": prompt,
        "category": "all",
        "prompt_tokens": 20,
        "new_tokens": tokens,
        "token_ids": list(range(tokens)),
        "started_s": 100.0 * prompt,
        "ttft_s": 0.1,
        "total_s": seconds,
        "acceptance": None if accepted is None else Acceptance.of_steps(accepted, 4 * len(accepted), 4),
    }
    return Record(**values | changes)


def start_benchmark(request, key=""):
    return start_job(BENCHMARK, request, key).run_id


def stop_job(run_id):
    Job(BENCHMARK, run_id).stop()


def calibration_of(run):
    return CalibrationRun(run).found


def ended(run_id):
    eventually(lambda: not runs.load_run(run_id).is_active)
    return runs.load_run(run_id)


def measured(request, key=""):
    return load_results(ended(start_benchmark(request, key)).id)


def worker_of(run_id):
    eventually(lambda: any(run.id == run_id for run in runs.recent_runs()))
    return psutil.Process(int(eventually(lambda: runs.load_run(run_id).processes[1:])[0][0]))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def after(flag, words):
    return words[words.index(flag) + 1]


def steps_of(results):
    return {(r.variant, r.prompt): (r.token_ids, r.acceptance, r.rejections) for r in results.records if r.acceptance}
