"""Stored runs, and the jobs whose result is what their command prints with `--json`."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from dflash_core.api.options import prompts_and_trace
from dflash_core.api.running import finished_job
from dflash_core.benchmark.request import DEFAULT_ENGINE
from dflash_core.checkpoint.files import Progress, no_progress
from dflash_core.choosing.kind import CHOICE, choice_request
from dflash_core.engines.registry import engine_named
from dflash_core.kinds import job_kind, run_list, shared_report
from dflash_core.pair.pair import open_model
from dflash_core.prompts.given import Prompts
from dflash_core.runs.contender import method_inside
from dflash_core.runs.request import DEFAULT_NEW_TOKENS, Dtype, Method, TraceOptions
from dflash_core.sharing import formats
from dflash_core.store import runs
from dflash_core.target.target import read_target
from dflash_core.training.kind import TRAINING, training_request
from dflash_core.weights.kind import WEIGHTS
from dflash_core.weights.request import weights_request

Location = str | os.PathLike[str]


def list_runs() -> list[dict[str, Any]]:
    """Newest first."""
    return run_list()


def load_run(run_id: int, *, details: bool = False) -> dict[str, Any]:
    """With `details`, everything that was stored, prompts included."""
    found: dict[str, Any] = json.loads(json.dumps(job_kind(runs.load_run(run_id).kind).as_json(run_id, details)))
    return found


def delete_runs(run_ids: Sequence[int]) -> None:
    """All of them, or none."""
    runs.delete_runs(run_ids)


def write_report(run_id: int, path: Location) -> Path:
    """The report that can be shared, as .html or .md."""
    formats.write_report(Path(path), shared_report(run_id))
    return Path(path)


def choose(
    drafters: Sequence[Location],
    target: Location,
    *,
    engine: str = DEFAULT_ENGINE,
    prompts: Prompts | None = None,
    max_new_tokens: int = DEFAULT_NEW_TOKENS,
    draft_lengths: Sequence[int] = (),
    concurrencies: Sequence[int] = (1,),
    mtp: bool | None = None,
    ngram: bool = True,
    price_per_hour: float | None = None,
    usual_load: int | None = None,
    dtype: Dtype = "auto",
    gpus: Sequence[int] = (),
    name: str = "",
    progress: Progress = no_progress,
    **tracing: Unpack[TraceOptions],
) -> dict[str, Any]:
    """Set these drafters, each under its own config, beside the target's MTP head and n-gram lookup."""
    opened = read_target(open_model(os.fspath(target)))
    has_mtp = engine_named(engine).why_no_mtp(opened) is None if mtp is None else mtp
    methods = [method for method, takes_part in ((method_inside(opened), has_mtp), (Method.NGRAM, ngram)) if takes_part]
    request = choice_request(
        opened,
        [*map(str, drafters), *methods],
        engine=engine,
        max_new_tokens=max_new_tokens,
        draft_lengths=draft_lengths,
        concurrencies=concurrencies,
        price_per_hour=price_per_hour,
        usual_load=usual_load,
        dtype=dtype,
        gpus=gpus,
        **prompts_and_trace(prompts, None, opened, tracing),
    )
    return load_run(finished_job(CHOICE, request, progress, name).run_id)


def track(
    folders: Sequence[Location],
    target: Location,
    *,
    prompts: Prompts | None = None,
    max_new_tokens: int = DEFAULT_NEW_TOKENS,
    against: str | None = None,
    drafts: int | None = None,
    dtype: Dtype = "auto",
    gpus: Sequence[int] = (),
    name: str = "",
    progress: Progress = no_progress,
    **tracing: Unpack[TraceOptions],
) -> dict[str, Any]:
    """Score the checkpoints that are there now."""
    opened = read_target(open_model(os.fspath(target)))
    options = {"max_new_tokens": max_new_tokens, "drafts": drafts, "dtype": dtype, "gpus": gpus}
    options |= prompts_and_trace(prompts, None, opened, tracing)
    request = training_request(list(map(str, folders)), opened, against, **options)
    return load_run(finished_job(TRAINING, request, progress, name).run_id)


def read_weights(
    path: Location, *, against: Location | None = None, progress: Progress = no_progress
) -> dict[str, Any]:
    """Every value's statistics and faults, and the changes from another checkpoint."""
    request = weights_request(open_model(os.fspath(path)), None if against is None else open_model(os.fspath(against)))
    return load_run(finished_job(WEIGHTS, request, progress).run_id)
