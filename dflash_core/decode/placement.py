"""From a plan's count of layers for each device to the device map that transformers loads by."""

from collections.abc import Sequence
from typing import Any

import psutil
import torch

from dflash_core.decode.target import decoder_layers

SYSTEM_SHARE = 0.8
"""Of the system's available memory, what a target that has no plan may take."""


def device_map(skeleton: Any, layers_per_device: Sequence[int], devices: Sequence[str]) -> dict[str, str]:
    """Everything but the later layers goes on the first device, where the drafter borrows the embedding and the head.

    `skeleton` is the model on the meta device. A map's entries may not overlap, so the layers' siblings are named too.
    """
    stack = decoder_layers(skeleton)
    path = next(name for name, module in skeleton.named_modules() if module is stack)
    placed: dict[str, str] = {}
    parent, prefix = skeleton, ""
    for step in path.split("."):
        members = (
            *parent.named_children(),
            *parent.named_parameters(recurse=False),
            *parent.named_buffers(recurse=False),
        )
        placed |= {prefix + name: devices[0] for name, _ in members if name != step}
        parent, prefix = getattr(parent, step), f"{prefix}{step}."
    owners = [device for device, count in zip(devices, layers_per_device, strict=True) for _ in range(count)]
    return placed | {f"{path}.{layer}": device for layer, device in enumerate(owners)}


def memory_limits(device: torch.device) -> dict[int | str, int] | None:
    """None leaves it to accelerate, which would count unified memory twice: as the GPU's and as the CPU's."""
    if device.type == "cuda" and not torch.cuda.get_device_properties(0).is_integrated:
        return None
    return {0 if device.type == "cuda" else "cpu": int(SYSTEM_SHARE * psutil.virtual_memory().available)}
