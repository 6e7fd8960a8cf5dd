"""An RMS norm in few operations. On a CPU torch's own takes six, and transformers' up to ten on any device."""

import math

import torch
from torch import Tensor
from torch.linalg import vector_norm


class FusedNorm:
    """For inference. It computes in float32, and `weight` may have a row for each head."""

    def __init__(self, weight: Tensor, eps: float) -> None:
        root = math.sqrt(weight.shape[-1])
        self.scale = weight.float() * root
        self.least_length = self.scale.new_full((), root * math.sqrt(eps))

    def in_float32(self, x: Tensor) -> Tensor:
        length: Tensor = vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        return (x / length.hypot_(self.least_length)).mul_(self.scale)

    def __call__(self, x: Tensor) -> Tensor:
        return self.in_float32(x).to(x.dtype)
