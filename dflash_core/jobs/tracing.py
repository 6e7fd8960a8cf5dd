"""For a job that uses a trace: which source records it, whether that can, and the memory that it takes."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.sources.allowed_paths import require_allowed_path
from dflash_core.engines.registry import REPLAY, VLLM
from dflash_core.errors import InputError
from dflash_core.hardware.gpus import environment_for, visible_gpus
from dflash_core.hardware.plan.methods import SpeculatorMemory, contender_memory
from dflash_core.hardware.plan.prompts import least_lengths
from dflash_core.hardware.plan.setting import Setting
from dflash_core.jobs.devices import MemoryDemand, request_lengths
from dflash_core.limits import MOST_SEARCHED_PROMPTS, SHORT_PROMPT_TOKENS, TRACE_BATCH_PROMPTS, TRACE_BATCH_TOKENS
from dflash_core.pair.pair import open_model
from dflash_core.replay.extraction import SPARE_TOKENS, in_whole_blocks, require_extractable, why_not_by_vllm
from dflash_core.replay.folder import has_trace
from dflash_core.replay.stored_rows import stored_rows
from dflash_core.runs.contender import Contender, open_contenders
from dflash_core.runs.reporter import Reporter
from dflash_core.runs.request import JobRequest, Method, TraceSource
from dflash_core.settings import require_allowed_url
from dflash_core.target.quantisation import quantisation_of, require_known_quantisation
from dflash_core.target.target import Target, read_target

SHARES_OF_A_BATCH = (1, 2, 4, 16, 64)
"""A batch is divided by each in turn, until the memory plan says that it fits."""
Request = TypeVar("Request", bound=JobRequest)


def require_traceable(request: JobRequest, checkpoint: Checkpoint) -> None:
    """Raise InputError if the request's source cannot record this target's trace. Only headers are read."""
    target, source = read_target(checkpoint), request.trace_source
    if source in (None, TraceSource.BUILTIN):
        _require_builtin(target, may_turn_to_vllm=source is None)
        return
    require_extractable(target)
    if source is TraceSource.VLLM:
        VLLM.require_target(checkpoint)
        if cause := VLLM.why_not_options(request.server):
            raise InputError(cause)
    if request.trace_url:
        require_allowed_url(request.trace_url)
    if request.trace_folder:
        require_allowed_path(folder := Path(request.trace_folder))
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Name the one that holds the hidden states.", "--trace-folder")
    if beyond := [each for each in request.trace_layers if each > target.num_hidden_layers]:
        raise InputError(
            f"The ids of {checkpoint.name} end at {target.num_hidden_layers}, not {beyond[0]}.", "--trace-layers"
        )


def _require_builtin(target: Target, may_turn_to_vllm: bool) -> None:
    try:
        REPLAY.require_target(target.checkpoint)
    except InputError as error:
        if not may_turn_to_vllm:
            raise
        if cause := why_not_by_vllm(target):
            is_listed = quantisation_of(target) in VLLM.loader.quantisations
            raise InputError(f"{error} {cause}" if is_listed else str(error)) from None


def stored_prompts(folder: str, target: Checkpoint, count: int | None = None) -> dict[str, Any]:
    """The request's fields for stored states, which bring their own prompts and answers."""
    require_allowed_path(Path(folder))
    rows = stored_rows(Path(folder), target, count or MOST_SEARCHED_PROMPTS)
    return {"prompts": [row.shown for row in rows], "answers_from_file": True}


def tracing_demand(request: JobRequest, contenders: list[Contender]) -> MemoryDemand:
    source = request.trace_source
    if request.trace_folder:  # Only the drafter runs here.
        request_lengths(request, contenders)
        return MemoryDemand(request, REPLAY, contenders[0].target, [])
    if source is TraceSource.VLLM or (source is None and _why_vllm(request, contenders)):
        return _first_that_fits(_vllm_demands(request.model_copy(update={"trace_with": "vllm"}), contenders))
    return _first_that_fits(_builtin_demands(request, contenders))


def with_trace_source(request: Request, reporter: Reporter) -> Request:
    """In the worker, before torch is loaded: the request with its source chosen."""
    if request.trace_source is None:
        target = read_target(open_model(request.target or ""))
        contenders = open_contenders(request) or [Contender(Method.NGRAM, target)]
        if cause := _why_vllm(request, contenders) or _why_transformers_refuses(request, target, reporter):
            reporter.note(f"{VLLM.label} records the trace. {cause}")
        request = request.model_copy(update={"trace_with": "vllm" if cause else "builtin"})
    needs_gpus = request.trace_source is TraceSource.VLLM and request.is_cpu_only and visible_gpus()
    if needs_gpus and not has_trace(open_model(request.target or ""), request):
        raise InputError(
            f"{VLLM.label} needs a GPU to record the trace, and this job takes none unasked. Attach a server, or say "
            "which GPUs it may use (--gpu).",
        )
    return request


def _why_vllm(request: JobRequest, contenders: list[Contender]) -> str | None:
    """Why the built-in engine cannot record the trace, as far as headers show, if vLLM can."""
    target = contenders[0].target
    if why_not_by_vllm(target):
        return None
    try:
        require_known_quantisation(target)
    except InputError as error:
        return str(error)
    builtin = _first_that_fits(_builtin_demands(request, contenders))
    if request.skip_memory_check or not builtin.refusal(builtin.plan_when_idle()):
        return None
    served = _first_that_fits(_vllm_demands(request.model_copy(update={"trace_with": "vllm"}), contenders))
    is_placed = served.offered_gpus() and not served.refusal(served.plan_when_idle())
    return "On the built-in engine the target does not fit in memory." if is_placed else None


def _why_transformers_refuses(request: JobRequest, target: Target, reporter: Reporter) -> str | None:
    """Only transformers knows which packages it lacks. Asking it starts CUDA, so another process does that."""
    if why_not_by_vllm(target) or has_trace(target.checkpoint, request):
        return None
    reporter.stage("Asking transformers whether it can load the target")
    command = [sys.executable, "-P", "-m", "dflash_core.decode.load_target", target.checkpoint.location]
    devices = environment_for([]) if request.is_cpu_only else {}
    with suppress(OSError):
        return (
            subprocess.run(command, env=os.environ | devices, stdout=subprocess.PIPE, text=True).stdout.strip() or None
        )
    return None


def _first_that_fits(demands: Iterator[MemoryDemand]) -> MemoryDemand:
    """In the memory that is free now. If none does, the last."""
    for demand in demands:
        if (plan := demand.plan(demand.cards(demand.offered_gpus()))) is None or plan.fits is not False:
            break
    return demand


def _builtin_demands(request: JobRequest, contenders: list[Contender]) -> Iterator[MemoryDemand]:
    lengths, target = request_lengths(request, contenders), contenders[0].target
    may_not_load = request.answers_from_file or has_trace(target.checkpoint, request)
    for batch_tokens in (TRACE_BATCH_TOKENS // share for share in SHARES_OF_A_BATCH):
        rows = max(1, min(len(lengths), TRACE_BATCH_PROMPTS, batch_tokens // min(lengths)))
        # In a batch, a prompt is read into a cache of its own, and then copied.
        shared = min(batch_tokens, rows * max(lengths)) + min(batch_tokens // 2, max(lengths)) if rows > 1 else 0
        setting = Setting(
            context_length=max(*lengths, shared), concurrency=rows, drafts=1, dtype=request.dtype, is_tracing=True
        )
        planned = request.model_copy(update={"trace_batch_tokens": batch_tokens})
        yield MemoryDemand(
            planned, REPLAY, target, [(contender_memory(each), setting) for each in contenders], may_not_load
        )


def _vllm_demands(request: JobRequest, contenders: list[Contender]) -> Iterator[MemoryDemand]:
    """It has one server for the prompts that need every layer, and one for the others. No drafter is loaded then."""
    lengths, target = request_lengths(request, contenders), contenders[0].target
    taps = len({tap for each in contenders for tap in each.taps}) or 1
    longest: dict[int, int] = {}
    for length, least in zip(lengths, least_lengths(target.checkpoint, request.prompts), strict=True):
        if request.searches_layers and least <= SHORT_PROMPT_TOKENS:
            short = min(length, SHORT_PROMPT_TOKENS + request.max_new_tokens)
            longest[target.num_hidden_layers] = max(short, longest.get(target.num_hidden_layers, 0))
        longest[taps] = max(length, longest.get(taps, 0))
    most, may_not_load = request.server.max_sequences, has_trace(target.checkpoint, request)
    for at_once in [most] if most else [TRACE_BATCH_PROMPTS // share for share in SHARES_OF_A_BATCH]:
        shared: dict[str, Any] = request.server.model_dump() | {
            "drafts": 1,
            "concurrency": min(at_once, len(lengths)),
            "dtype": request.dtype,
        }
        settings = [
            Setting.model_validate(shared | {"context_length": tokens + SPARE_TOKENS, "extracted_layers": layers})
            for layers, tokens in longest.items()
        ]
        runs = [(SpeculatorMemory(Method.NGRAM), in_whole_blocks(target, each)) for each in settings]
        yield MemoryDemand(request, VLLM, target, runs, may_not_load)
