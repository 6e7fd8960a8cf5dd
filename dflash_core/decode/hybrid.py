"""A hybrid target's linear-attention layers after the prefill: one pass for a token, a chain or a tree."""

import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from transformers.activations import ACT2FN

from dflash_core.decode.delta_rule import ClosedForm, DeltaRule, Pending, Projected, chain_rule
from dflash_core.decode.tree import Tree


class RecurrentLayers:
    """The linear-attention layers on one device, for one sequence. Their states are stacked, so that keeping a path
    takes a few operations however many layers there are.
    """

    def __init__(self, layers: Sequence[Any], caches: Sequence[Any]) -> None:
        """Takes the states that transformers' prefill left in the `caches` of these decoder `layers`."""
        self.layers = layers
        # [layers, value_heads, key_dim, value_dim]
        self.states = torch.cat([cache.recurrent_states[0] for cache in caches]).float()
        # [layers, kernel - 1, channels]: the convolution's latest inputs.
        self.recent = torch.cat([cache.conv_states[0][..., 1:].mT for cache in caches])
        for cache in caches:
            cache.recurrent_states[0] = cache.conv_states[0] = None
        self.replacements = [_LinearAttention(layer.linear_attn, self, place) for place, layer in enumerate(layers)]
        self.pending: list[Pending] = []
        self.histories: list[Tensor] = []

    @contextmanager
    def scoring(self, tree: Tree | None) -> Iterator[None]:
        """Within this, a forward pass of the target scores `tree`, or with None one token that is sure to be kept."""
        device = self.states.device
        self.rule: DeltaRule = chain_rule(device.type) if tree is None or tree.is_chain else ClosedForm()
        self.ancestry = None if tree is None else tree.ancestry.to(device)
        if tree is not None:
            self.windows = _windows(tree.parents.to(device), self.recent.shape[1])
        self.pending, self.histories = [], []
        for layer, replacement in zip(self.layers, self.replacements, strict=True):
            layer.linear_attn = replacement
        try:
            yield
        finally:
            for layer, replacement in zip(self.layers, self.replacements, strict=True):
                layer.linear_attn = replacement.stock

    def conv_windows(self, place: int, inputs: Tensor) -> Tensor:
        """[nodes, channels] to [nodes, kernel, channels]: each node's input, after those of its nearest ancestors."""
        history = torch.cat([self.recent[place], inputs])
        self.histories.append(history)
        return history[None] if self.ancestry is None else history[self.windows]

    def recur(self, place: int, projected: Projected) -> Tensor:
        if self.ancestry is None:
            return self.rule.step(self.states[place], projected)
        outputs, pending = self.rule.score(self.states[place], projected, self.ancestry)
        self.pending.append(pending)
        return outputs

    def keep(self, path: Tensor) -> None:
        """Update the states with the scored nodes at `path`."""
        if self.ancestry is None:
            self.recent = torch.stack(self.histories)[:, 1:]
        else:
            path = path.to(self.states.device)
            self.recent = torch.stack(self.histories)[:, self.windows[path[-1:], 1:][0]]
            self.histories = []
            self.rule.advance(self.states, self.pending, path)
        self.pending, self.histories = [], []


def take_over(layers: Sequence[Any], caches: Sequence[Any]) -> list[RecurrentLayers]:
    """After the prefill, take the states out of transformers' caches. Returns one group for each device."""
    by_device = defaultdict(list)
    for layer, cache in zip(layers, caches, strict=True):
        if hasattr(layer, "linear_attn"):
            by_device[cache.recurrent_states[0].device].append((layer, cache))
    return [RecurrentLayers(*zip(*group, strict=True)) for group in by_device.values()]


def _windows(parents: Tensor, past: int) -> Tensor:
    """[nodes, past + 1]: the rows that each node's convolution reads, of `past` earlier inputs and then the nodes'."""
    # Each earlier input, and the root, follows the row before it. Any other node follows its parent.
    previous = torch.cat([torch.arange(-1, past, device=parents.device), parents[1:] + past])
    columns = [torch.arange(past, past + len(parents), device=parents.device)]
    for _ in range(past):
        columns.insert(0, previous[columns[0]])
    return torch.stack(columns, dim=1)


class _LinearAttention(nn.Module):
    """Takes the place of one of transformers' Qwen3_5GatedDeltaNet modules, and uses its weights."""

    def __init__(self, stock: Any, group: RecurrentLayers, place: int) -> None:
        super().__init__()
        self.stock, self.place = stock, place
        self.group: RecurrentLayers = weakref.proxy(group)  # A cycle would keep a finished request's states alive.
        self.conv_weight = stock.conv1d.weight[:, 0].T.float().contiguous()  # [kernel, channels]
        self.decay_rate, self.dt_bias = -stock.A_log.float().exp(), stock.dt_bias.float()
        self.activation = ACT2FN[stock.activation]

    def forward(self, hidden_states: Tensor, **_: Any) -> Tensor:
        stock, x = self.stock, hidden_states[0]
        windows = self.group.conv_windows(self.place, stock.in_proj_qkv(x))
        query_key, value = self.activation((windows * self.conv_weight).sum(1)).tensor_split([2 * stock.key_dim], -1)
        projected = Projected(
            query_key.unflatten(1, (2, -1, stock.head_k_dim)),
            value.unflatten(1, (-1, stock.head_v_dim)),
            log_decay=self.decay_rate * softplus(stock.in_proj_a(x) + self.dt_bias),
            beta=stock.in_proj_b(x).float().sigmoid(),
        )
        outputs = self.group.recur(self.place, projected).to(x.dtype, memory_format=torch.contiguous_format)
        gated = stock.norm(outputs.reshape(-1, stock.head_v_dim), stock.in_proj_z(x).reshape(-1, stock.head_v_dim))
        mixed: Tensor = stock.out_proj(gated.reshape(1, len(x), -1))
        return mixed
