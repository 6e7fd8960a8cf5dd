"""Telling a target from a fine-tune or a later release of the same shapes, by a few kilobytes of its weights."""

import hashlib
import re
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from typing import Any

from dflash_core.checkpoint.file_names import natural_order
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.sources.hub_id import public_name
from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.target.target import Target

SAMPLED_VALUES = 2048
PLAIN_TYPES = ("BF16", "F16", "F32")
# A LoRA leaves the norms alone, so matrices are sampled too: those whose rows GGUF does not reorder.
NORM, MATRICES = "input_layernorm", ("self_attn.v_proj", "mlp.down_proj")
_LAYER = re.compile(r"(?:(?:model|language_model)\.)*(layers\.\d+\.(.+))\.weight")


def fingerprint_of(target: Target) -> dict[str, Any] | None:
    """None for a target whose weights are not at hand. It survives a change of dtype and of sharding."""
    samples, name = _samples(target.checkpoint), public_name(target.checkpoint.location)  # Configs get published.
    return {"name": name, "samples": samples} if samples else None


@lru_cache(8)
def _samples(checkpoint: Checkpoint) -> dict[str, str]:
    if checkpoint.why_unrunnable:
        return {}
    by_module = defaultdict(list)
    for weight in checkpoint.weights:
        if (found := _LAYER.fullmatch(weight.name)) and found[2] in (NORM, *MATRICES):
            # GGUF stores some architectures' norms with one added.
            by_module[found[2]].append(
                (f"{found[1]} in GGUF" if checkpoint.is_gguf and found[2] == NORM else found[1], weight.stored)
            )
    samples: dict[str, str] = {}
    for tensors in by_module.values():
        tensors.sort(key=lambda item: natural_order(item[0]))
        chosen = (tensors[0], tensors[len(tensors) // 2], tensors[-1])
        samples |= {name: _digest(checkpoint, tensor) for name, tensor in chosen if tensor.dtype in PLAIN_TYPES}
    return samples


def _digest(checkpoint: Checkpoint, tensor: TensorInfo) -> str:
    """Of the first values, rounded to what both 16-bit types can hold."""
    import numpy as np

    from dflash_core.checkpoint.values import as_float32, converted

    data = checkpoint.files.read(
        *checkpoint.place_of(tensor), min(tensor.size_bytes, int(SAMPLED_VALUES * tensor.bits / 8))
    )
    with np.errstate(all="ignore"):
        rounded = as_float32(converted(data, tensor, "BF16"), replace(tensor, dtype="BF16"))
        values = np.where(np.abs(rounded) > 2 * np.finfo(np.float16).tiny, rounded, 0)
    return hashlib.sha256(values.astype("<f4").tobytes()).hexdigest()[:8]
