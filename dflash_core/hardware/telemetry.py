"""What this machine is doing while a job runs."""

import time
from collections.abc import Iterator
from dataclasses import replace

import psutil
from pydantic import BaseModel

from dflash_core.hardware.gpus import Gpu, chosen_gpus, visible_gpus

INTERVAL_S = 1.0


class Sample(BaseModel, frozen=True):
    at_s: float
    cpu_percent: float
    memory_used_bytes: int
    gpus: list[Gpu]


def samples(used: list[Gpu]) -> Iterator[Sample]:
    """Sample the CPU, memory and the `used` GPUs. These keep their indexes, even if other GPUs were hidden since."""
    started, indexes = time.monotonic(), {gpu.uuid: gpu.index for gpu in used}
    while True:
        cpu_percent, memory = psutil.cpu_percent(INTERVAL_S), psutil.virtual_memory()
        yield Sample(
            at_s=time.monotonic() - started,
            cpu_percent=cpu_percent,
            memory_used_bytes=memory.total - memory.available,
            gpus=[replace(gpu, index=indexes[gpu.uuid]) for gpu in visible_gpus() if gpu.uuid in indexes],
        )


def busy_warning(chosen: list[int]) -> str | None:
    """A warning if one of the job's GPUs is in use. An empty `chosen` means all of them."""
    busy = [gpu for gpu in chosen_gpus(chosen) if gpu.is_busy]
    if not busy:
        return None
    names = ", ".join(f"GPU {gpu.index} ({gpu.name})" for gpu in busy)
    return f"{names}: already in use. A job takes idle GPUs first; beside other work, timings mean little."
