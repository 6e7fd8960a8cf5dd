"""Rotary position embedding for a drafter."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import Qwen3Config
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from dflash_core.errors import InputError
from dflash_core.families.base.spec import Spec

# The other types change their frequencies as the sequence grows, which cached context keys cannot follow.
STATIC_SCALINGS = ("linear", "llama3", "yarn")


@dataclass(frozen=True)
class Rotation:
    cos: Tensor  # [batch, 1, tokens, rotated]
    sin: Tensor

    def __call__(self, x: Tensor) -> Tensor:  # [batch, heads, tokens, head_dim]
        rotated = self.cos.shape[-1]
        first, second = x[..., :rotated].chunk(2, dim=-1)
        turned = x[..., :rotated] * self.cos + torch.cat([-second, first], dim=-1) * self.sin
        return turned if rotated == x.shape[-1] else torch.cat([turned, x[..., rotated:]], dim=-1)


class Rotary(nn.Module):
    def __init__(self, spec: Spec) -> None:
        super().__init__()
        # Not a buffer: casting the drafter to bfloat16 must not round the frequencies.
        with torch.device("cpu"):
            self.frequencies, self.scale = _frequencies(spec)

    def forward(self, positions: Tensor, dtype: torch.dtype) -> Rotation:  # [batch, tokens]
        self.frequencies = self.frequencies.to(positions.device)
        angles = (positions[:, None, :, None].float() * self.frequencies).repeat(1, 1, 1, 2)
        return Rotation((angles.cos() * self.scale).to(dtype), (angles.sin() * self.scale).to(dtype))


def _frequencies(spec: Spec) -> tuple[Tensor, float]:
    rotated = int(spec.head_dim * spec.partial_rotary_factor)
    if not spec.rope_scaling:
        return 1.0 / spec.rope_theta ** (torch.arange(0, rotated, 2, dtype=torch.float32) / rotated), 1.0
    kind = spec.rope_scaling["rope_type"]
    if kind not in STATIC_SCALINGS:
        raise InputError(
            f"The drafter's RoPE scaling is {kind!r}; the built-in engine runs {', '.join(STATIC_SCALINGS)} or none."
        )
    config = Qwen3Config.from_dict(
        {
            "head_dim": rotated,
            "max_position_embeddings": spec.max_position_embeddings,
            "rope_parameters": {**spec.rope_scaling, "rope_theta": spec.rope_theta},
        }
    )
    frequencies, scale = ROPE_INIT_FUNCTIONS[kind](config)
    return frequencies, float(scale)
