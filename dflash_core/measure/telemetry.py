"""What this machine is doing while a job runs."""

import time
from collections.abc import Iterator

import psutil
from pydantic import BaseModel

from dflash_core.measure.gpus import Gpu, visible_gpus

INTERVAL_S = 1.0


class Sample(BaseModel, frozen=True):
    at_s: float
    cpu_percent: float
    memory_used_bytes: int
    gpus: list[Gpu]


def samples() -> Iterator[Sample]:
    started = time.monotonic()
    while True:
        cpu_percent, memory = psutil.cpu_percent(INTERVAL_S), psutil.virtual_memory()
        used_bytes = memory.total - memory.available
        yield Sample(
            at_s=time.monotonic() - started, cpu_percent=cpu_percent, memory_used_bytes=used_bytes, gpus=visible_gpus()
        )


def busy_warning(chosen: list[int]) -> str | None:
    """`chosen` is a job's GPUs; empty means all."""
    busy = [gpu for gpu in visible_gpus() if gpu.is_busy and (gpu.index in chosen or not chosen)]
    if not busy:
        return None
    names = ", ".join(f"GPU {gpu.index} ({gpu.name})" for gpu in busy)
    return f"{names}: already in use. Timings beside other work mean little, and memory may run out."
