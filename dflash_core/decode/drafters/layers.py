"""The parts that every drafter's network is built from. Parameter names are the checkpoints' own."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN

from dflash_core.decode.attention import grouped_attention
from dflash_core.decode.rotary import Rotary, Rotation
from dflash_core.families.base.spec import Spec

Norm = Callable[[int, float], nn.Module]
"""Makes a norm of that width and epsilon."""


@dataclass(frozen=True)
class Context:
    """What a drafter keeps of consecutive positions of a sequence."""

    keys: Tensor  # [layers, batch, kv_heads, tokens, head_dim]
    values: Tensor
    inputs: Tensor  # [1, batch, 1, tokens, hidden], or of width 0 where no draft starts from the target's state
    earliest_anchor: int = 0
    """No draft starts before it, so a windowed layer need not look at what lies further back than its window."""

    def part(self, rows: list[int] | slice, length: int, earliest_anchor: int) -> "Context":
        keys, values, inputs = (each[:, rows, :, :length] for each in (self.keys, self.values, self.inputs))
        return Context(keys, values, inputs, earliest_anchor)

    def within(self, window: int | None) -> range:
        """The positions that a layer with that window may see."""
        return range(max(0, self.earliest_anchor - window) if window else 0, self.keys.shape[3])


class Network(nn.Module):
    """A drafter's own weights, without the embedding and the head."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec, self.rotary = spec, Rotary(spec)

    def mix(self, taps: Tensor) -> Tensor:  # [..., taps * hidden] to [..., hidden]
        raise NotImplementedError

    @property
    def mixes_linearly(self) -> bool:
        """Whether `mix` is one product with fc.weight."""
        return False

    @property
    def window(self) -> int | None:
        """How far back any of its layers sees. None if one sees everything."""
        return None

    def with_spec(self, spec: Spec) -> Self:
        """The same weights with other hidden settings."""
        other = copy(self)
        other.spec = spec
        other._modules = {**self._modules, "rotary": Rotary(spec)}
        return other


class Attention(nn.Module):
    """With `is_gated`, each head of q_proj is followed by a gate on that head's output."""

    def __init__(self, spec: Spec, width: int, head_norm: Norm = nn.RMSNorm, is_gated: bool = False) -> None:
        super().__init__()
        self.head_dim, self.is_gated = spec.head_dim, is_gated
        q_width, kv_width = spec.num_attention_heads * spec.head_dim, spec.num_key_value_heads * spec.head_dim
        self.q_proj = nn.Linear(width, 2 * q_width if is_gated else q_width, bias=spec.attention_bias)
        self.k_proj = nn.Linear(width, kv_width, bias=spec.attention_bias)
        self.v_proj = nn.Linear(width, kv_width, bias=spec.attention_bias)
        self.o_proj = nn.Linear(q_width, spec.hidden_size, bias=spec.attention_bias)
        self.q_norm = head_norm(spec.head_dim, spec.rms_norm_eps)
        self.k_norm = head_norm(spec.head_dim, spec.rms_norm_eps)

    def _heads(self, x: Tensor, parts: int = 1) -> Tensor:  # [batch, tokens, width] to [batch, heads, tokens, ...]
        return x.view(*x.shape[:2], -1, parts * self.head_dim).transpose(1, 2)

    def keys_and_values(self, x: Tensor, rotate: Rotation) -> tuple[Tensor, Tensor]:
        return rotate(self.k_norm(self._heads(self.k_proj(x)))), self._heads(self.v_proj(x))

    def forward(
        self, x: Tensor, rotate: Rotation, keys: Tensor, values: Tensor, visible: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The output, and the keys and values with those of `x` added."""
        projected = self._heads(self.q_proj(x), 1 + self.is_gated)
        queries = rotate(self.q_norm(projected[..., : self.head_dim]))
        own_keys, own_values = self.keys_and_values(x, rotate)
        batch = (max(len(x), len(keys)), -1, -1, -1)
        keys = torch.cat([keys.expand(batch), own_keys.expand(batch)], dim=2)
        values = torch.cat([values.expand(batch), own_values.expand(batch)], dim=2)
        mixed = grouped_attention(queries.expand(batch), keys, values, visible)
        if self.is_gated:
            mixed = mixed * projected[..., self.head_dim :].sigmoid()
        return self.o_proj(mixed.transpose(1, 2).flatten(2)), keys, values


class Mlp(nn.Module):
    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(spec.hidden_size, spec.intermediate_size, bias=False)
        self.up_proj = nn.Linear(spec.hidden_size, spec.intermediate_size, bias=False)
        self.down_proj = nn.Linear(spec.intermediate_size, spec.hidden_size, bias=False)
        self.activation = ACT2FN[spec.hidden_act]

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.down_proj(self.activation(self.gate_proj(x)) * self.up_proj(x))
        return out
