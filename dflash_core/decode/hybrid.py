"""A hybrid target's linear-attention layers after the prefill: one pass for a token, a chain or a tree."""

import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu, softplus
from transformers.activations import ACT2FN

from dflash_core.decode.delta_rule import ClosedForm, DeltaRule, Lines, Pending, Projected, chain_rule
from dflash_core.decode.norm import FusedNorm
from dflash_core.decode.packed import RECURRENT_INPUTS, Product
from dflash_core.decode.tree import Tree


class RecurrentLayers:
    """The linear-attention layers on one device, for one sequence. Their states are stacked, so that keeping a path
    takes a few operations however many layers there are.
    """

    def __init__(self, layers: Sequence[Any], products: Sequence[Product] = ()) -> None:
        """For these decoder `layers`. `products` give each one's four projections at once."""
        self.layers, stock = layers, layers[0].linear_attn
        heads, weight = (stock.num_v_heads, stock.head_k_dim, stock.head_v_dim), stock.conv1d.weight
        self.states = weight.new_zeros(len(layers), *heads, dtype=torch.float32)
        self.recent = weight.new_zeros(len(layers), weight.shape[2] - 1, len(weight))
        """[layers, kernel - 1, channels]: the convolution's latest inputs."""
        self.replacements = [
            _LinearAttention(layer.linear_attn, self, place, products[place] if products else None)
            for place, layer in enumerate(layers)
        ]
        self.pending: list[Pending] = []
        self.histories: list[Tensor] = []

    def take(self, caches: Sequence[Any]) -> None:
        """Move the states out of the layers' `caches`, where transformers' prefill left them."""
        for state, recent, cache in zip(self.states, self.recent, caches, strict=True):
            state.copy_(cache.recurrent_states[0][0])
            recent.copy_(cache.conv_states[0][0, :, 1:].T)
            cache.recurrent_states[0] = cache.conv_states[0] = None

    def expect(self, tree: Tree) -> None:
        """Before a pass over `tree`. One that is only an anchor is sure to be kept, and moves the states at once."""
        device = self.states.device
        self.rule: DeltaRule = chain_rule(device.type) if tree.is_chain else ClosedForm()
        self.lines = Lines.of(tree.ancestry.to(device)) if len(tree.tokens) > 1 else None
        if self.lines:
            self.windows = _windows(tree.parents.to(device), self.recent.shape[1])
        self.pending, self.histories = [], []

    @contextmanager
    def scoring(self, tree: Tree) -> Iterator[None]:
        """Within this, transformers' forward pass scores `tree`."""
        self.expect(tree)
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
        return history[None] if self.lines is None else history[self.windows]

    def recur(self, place: int, projected: Projected) -> Tensor:
        if self.lines is None:
            return self.rule.step(self.states[place], projected)
        outputs, pending = self.rule.score(self.states[place], projected, self.lines)
        self.pending.append(pending)
        return outputs

    def keep(self, path: Tensor) -> None:
        """Update the states with the scored nodes at `path`, whose last one may be repeated to fill it."""
        if self.lines is None:
            self.recent.copy_(torch.stack(self.histories)[:, 1:])
        else:
            path = path.to(self.states.device)
            self.recent.copy_(torch.stack(self.histories)[:, self.windows[path[-1:], 1:][0]])
            self.histories = []
            self.rule.advance(self.states, self.pending, path)
        self.pending, self.histories = [], []


def take_over(layers: Sequence[Any], caches: Sequence[Any]) -> list[RecurrentLayers]:
    """After the prefill, take the states out of transformers' caches. Returns one group for each device."""
    by_device = defaultdict(list)
    for layer, cache in zip(layers, caches, strict=True):
        if hasattr(layer, "linear_attn"):
            by_device[cache.recurrent_states[0].device].append((layer, cache))
    groups = [RecurrentLayers([layer for layer, _ in own]) for own in by_device.values()]
    for group, own in zip(groups, by_device.values(), strict=True):
        group.take([cache for _, cache in own])
    return groups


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

    def __init__(self, stock: Any, group: RecurrentLayers, place: int, project: Product | None) -> None:
        super().__init__()
        self.stock, self.place, self.project = stock, place, project
        self.group: RecurrentLayers = weakref.proxy(group)  # A cycle would keep a finished request's states alive.
        self.widths = (len(stock.conv1d.weight), stock.value_dim, stock.num_v_heads, stock.num_v_heads)
        self.conv_weight = stock.conv1d.weight[:, 0].T.float().contiguous()  # [kernel, channels]
        self.decay_rate, self.dt_bias = -stock.A_log.float().exp(), stock.dt_bias.float()
        self.activation = ACT2FN[stock.activation]
        self.norm = FusedNorm(stock.norm.weight, stock.norm.variance_epsilon)

    def forward(self, hidden_states: Tensor, **_: Any) -> Tensor:
        return self.mix(hidden_states[0])[None]

    def mix(self, x: Tensor, *_: Any) -> Tensor:  # [nodes, hidden]
        stock = self.stock
        parts = self.project(x).split_with_sizes(self.widths, 1) if self.project else None
        inputs, gate, decay, beta = parts or (getattr(stock, name)(x) for name in RECURRENT_INPUTS)
        windows = self.group.conv_windows(self.place, inputs)
        query_key, value = self.activation((windows * self.conv_weight).sum(1)).tensor_split([2 * stock.key_dim], -1)
        projected = Projected(
            query_key.unflatten(1, (2, -1, stock.head_k_dim)),
            value.unflatten(1, (-1, stock.head_v_dim)),
            log_decay=self.decay_rate * softplus(decay + self.dt_bias),
            beta=beta.float().sigmoid(),
        )
        outputs = self.norm.in_float32(self.group.recur(self.place, projected))
        mixed: Tensor = stock.out_proj(silu(gate).view(outputs.shape).mul_(outputs).flatten(1))
        return mixed
