"""Llama 3's RoPE scaling as GGUF keeps it: a tensor with the divisor of each frequency."""

import math
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.errors import InputError

ROPE_FACTORS = "rope_freqs.weight"
LLAMA3, OTHER_FACTORS = "llama3", "rope_freqs"
"""The second is our name for a tensor that no Llama 3 scaling gives."""
USUAL_ORIGINAL_LENGTH = 8192
MOST_FACTORS = 4096


def _wavelengths(theta: float, count: int) -> list[float]:
    return [2 * math.pi * theta ** (i / count) for i in range(count)]


def llama3_factors(scaling: Mapping[str, Any], theta: float, head_dim: int) -> list[float]:
    """1 for short waves, the whole factor for long ones, and between them a blend by the turns in the old context."""
    length, factor = scaling.get("original_max_position_embeddings", USUAL_ORIGINAL_LENGTH), scaling["factor"]
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]

    def divisor(turns: float) -> float:
        kept = 1 if turns >= high else 0 if turns <= low else (turns - low) / (high - low)
        return float(1 / (kept + (1 - kept) / factor))

    return [divisor(length / wave) for wave in _wavelengths(theta, head_dim // 2)]


def stored_factors(checkpoint: Checkpoint) -> list[float] | None:
    """None without the tensor, and empty if it cannot be read."""
    tensor = next((each for each in checkpoint.tensors if each.name == ROPE_FACTORS), None)
    if tensor is None:
        return None
    with suppress(InputError, struct.error):
        if tensor.dtype == "F32" and tensor.elements <= MOST_FACTORS:
            data = checkpoint.files.read(*checkpoint.place_of(tensor), tensor.size_bytes)
            return list(struct.unpack(f"<{tensor.elements}f", data))
    return []


def gives_factors(scaling: Mapping[str, Any], theta: float, factors: list[float]) -> bool:
    with suppress(KeyError, TypeError, ArithmeticError):
        own = llama3_factors(scaling, theta, 2 * len(factors))
        return bool(factors) and all(math.isclose(*both, rel_tol=1e-3) for both in zip(own, factors, strict=True))
    return False


def scaling_of_factors(factors: list[float], theta: float) -> dict[str, Any]:
    """The blend is a straight line in 1 / wavelength, so two of its points give its ends."""
    with suppress(ValueError, ArithmeticError):
        factor, waves = max(factors), _wavelengths(theta, len(factors))
        blended = [(1 / wave, (factor / each - 1) / (factor - 1)) for wave, each in zip(waves, factors, strict=True)]
        (x0, y0), *_, (x1, y1) = [(x, y) for x, y in blended if 1e-4 < y < 1 - 1e-4]
        slope = (y1 - y0) / (x1 - x0)
        start = x0 - y0 / slope
        scaling = {
            "rope_type": LLAMA3,
            "factor": factor,
            "low_freq_factor": 1.0,
            "high_freq_factor": round((start + 1 / slope) / start, 3),
            "original_max_position_embeddings": round(1 / start),
        }
        if gives_factors(scaling, theta, factors):
            return scaling
    return {"rope_type": OTHER_FACTORS}
