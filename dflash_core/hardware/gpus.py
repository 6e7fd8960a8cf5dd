"""This machine's GPUs, through NVML. A reading that a card does not support is absent, never zero."""

import os
import platform
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import pynvml

BUSY_UTILISATION_PERCENT = 20
BUSY_MEMORY_SHARE = 0.1


@dataclass(frozen=True)
class Gpu:
    index: int
    """Its index among the visible GPUs."""
    uuid: str
    name: str
    memory_total_bytes: int | None
    memory_used_bytes: int | None
    utilisation_percent: int | None
    power_w: float | None
    temperature_c: int | None

    @property
    def is_busy(self) -> bool:
        filled = (self.memory_used_bytes or 0) > BUSY_MEMORY_SHARE * (self.memory_total_bytes or float("inf"))
        return filled or (self.utilisation_percent or 0) > BUSY_UTILISATION_PERCENT


@contextmanager
def _nvml() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def visible_gpus() -> list[Gpu]:
    """Empty without a driver. Honours CUDA_VISIBLE_DEVICES, whose numbers are taken in NVML's order.

    A card that cannot be read is left out, and the others keep their numbers.
    """
    try:
        with _nvml():
            read = (
                _supported(_read, index, handle)
                for index, handle in enumerate(_visible_handles())
                if handle is not None
            )
            return list(filter(None, read))
    except pynvml.NVMLError:
        return []


def chosen_gpus(indexes: Collection[int]) -> list[Gpu]:
    """The visible GPUs with these indexes, or all of them if none is given."""
    return [gpu for gpu in visible_gpus() if gpu.index in indexes or not indexes]


def environment_for(gpus: Iterable[Gpu]) -> dict[str, str]:
    """The variables that make CUDA see only these GPUs, in this order."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [visible.split(",")[gpu.index].strip() if visible else str(gpu.index) for gpu in gpus]
    return {"CUDA_VISIBLE_DEVICES": ",".join(names), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # NVML's order.


def _visible_handles() -> Iterator[Any]:
    """None stands for a card that gives no handle."""
    handles = [_supported(pynvml.nvmlDeviceGetHandleByIndex, i) for i in range(pynvml.nvmlDeviceGetCount())]
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    if named is None:
        yield from handles
        return
    uuids = [None if handle is None else _supported(pynvml.nvmlDeviceGetUUID, handle) for handle in handles]
    for entry in map(str.strip, named.split(",")):
        if entry.isdecimal():
            found = handles[int(entry) : int(entry) + 1]
        elif entry.startswith("MIG-"):
            found = list(filter(None, [_supported(pynvml.nvmlDeviceGetHandleByUUID, entry)]))
        else:
            found = [
                handle for handle, uuid in zip(handles, uuids, strict=True) if entry and uuid and uuid.startswith(entry)
            ]
        if not found and entry.startswith("GPU-") and None in uuids:
            found = [None]  # It may name the card that cannot be read.
        if len(found) != 1:
            return  # CUDA too stops at the first entry that names no device.
        yield found[0]


def _supported(read: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return read(*arguments)
    except pynvml.NVMLError:
        return None


def _read(index: int, handle: Any) -> Gpu:
    # The first version of this call counts the driver's reservation as used; nvidia-smi does not.
    memory = _supported(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    utilisation = _supported(pynvml.nvmlDeviceGetUtilizationRates, handle)
    milliwatts = _supported(pynvml.nvmlDeviceGetPowerUsage, handle)
    return Gpu(
        index=index,
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        name=pynvml.nvmlDeviceGetName(handle),
        memory_total_bytes=memory.total if memory else None,
        memory_used_bytes=memory.used if memory else None,
        utilisation_percent=utilisation.gpu if utilisation else None,
        power_w=None if milliwatts is None else milliwatts / 1000,
        temperature_c=_supported(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU),
    )


def describe_hardware(gpu_names: Iterable[str]) -> str:
    name = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    host = f"{name}, {psutil.cpu_count()} logical cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"
    return f"{', '.join(gpu_names) or 'no GPU'}; {host}"
