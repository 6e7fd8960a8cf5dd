"""The pass over a step's nodes. What changes between steps comes in as tensors, whose shapes stay the same."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding, scaled_dot_product_attention, silu

from dflash_core.decode.norm import FusedNorm
from dflash_core.decode.packed import ATTENTION_INPUTS, MLP_INPUTS, one_product


class Nodes(NamedTuple):
    slots: Tensor
    """Where in the cache each node's key and value go."""
    rotation: Tensor  # [nodes, head_dim, head_dim]
    masks: dict[int | None, Tensor]
    """By window, to be added to the scores. Query heads that share a key head count as more queries of that head, so
    each is [1, 1, sharing heads * nodes, cached positions].
    """


Mixer = Callable[[Tensor, Nodes], Tensor]
"""A layer's attention, joined to its cache."""


def _weight_of(norm: Any) -> tuple[Tensor, float]:
    """Qwen3.5's norms store their weights less one."""
    if type(norm).__name__ == "Qwen3_5RMSNorm":
        return norm.weight.float() + 1, norm.eps
    return norm.weight, norm.variance_epsilon


class Attention:
    def __init__(self, stock: Any) -> None:
        self.project, self.mix = one_product(stock, ATTENTION_INPUTS), one_product(stock, ["o_proj"])
        self.heads, self.kv_heads = stock.config.num_attention_heads, stock.config.num_key_value_heads
        self.head_dim, self.scale = stock.head_dim, stock.scaling
        self.window: int | None = getattr(stock, "sliding_window", None)
        self.is_gated = type(stock).__name__ == "Qwen3_5Attention"
        self.norm = None
        if hasattr(stock, "q_norm"):
            (of_queries, eps), (of_keys, _) = _weight_of(stock.q_norm), _weight_of(stock.k_norm)
            self.norm = FusedNorm(
                torch.cat([of_queries.expand(self.heads, -1), of_keys.expand(self.kv_heads, -1)]), eps
            )

    def on(self, cache: Tensor) -> Mixer:
        """`cache` is [2, kv_heads, positions, head_dim]: the keys, and the values."""
        heads, kv_heads, head_dim, norm = self.heads, self.kv_heads, self.head_dim, self.norm
        (keys, values), (key_slots, value_slots) = cache.split(1), cache.transpose(1, 2).unbind()

        def attend(x: Tensor, nodes: Nodes) -> Tensor:
            count = x.shape[0]
            projected, gate = self.project(x).view(count, -1, head_dim), None
            if self.is_gated:  # Each query head is followed by a gate on its output.
                gated, own_keys, own_values = projected.split_with_sizes((2 * heads, kv_heads, kv_heads), 1)
                both, gate = torch.cat([gated[:, ::2], own_keys], dim=1), gated[:, 1::2]
            else:
                both, own_values = projected.split_with_sizes((heads + kv_heads, kv_heads), 1)
            turned = torch.bmm(norm(both) if norm else both, nodes.rotation)
            queries, own_keys = turned.split_with_sizes((heads, kv_heads), 1)
            key_slots.index_copy_(0, nodes.slots, own_keys)
            value_slots.index_copy_(0, nodes.slots, own_values)
            folded = queries.transpose(0, 1).reshape(1, kv_heads, -1, head_dim)
            mixed = scaled_dot_product_attention(folded, keys, values, nodes.masks[self.window], scale=self.scale)
            mixed = mixed.reshape(heads, count, head_dim).transpose(0, 1)
            return self.mix((mixed if gate is None else gate.sigmoid() * mixed).reshape(count, -1))

        return attend


class _Layer:
    def __init__(self, stock: Any) -> None:
        self.first_norm = FusedNorm(*_weight_of(stock.input_layernorm))
        self.second_norm = FusedNorm(*_weight_of(stock.post_attention_layernorm))
        self.widen, self.narrow = one_product(stock.mlp, MLP_INPUTS), one_product(stock.mlp, ["down_proj"])

    def __call__(self, x: Tensor, mixer: Mixer, nodes: Nodes) -> Tensor:
        x = mixer(self.first_norm(x), nodes).add_(x)
        gate, up = self.widen(self.second_norm(x)).chunk(2, dim=1)
        return self.narrow(silu(gate).mul_(up)).add_(x)


class FusedTarget:
    def __init__(self, model: Any) -> None:
        decoder = model.get_decoder()
        self.embedding, self.head = model.get_input_embeddings().weight, model.get_output_embeddings()
        self.layers = [_Layer(layer) for layer in decoder.layers]
        self.attention = {
            place: Attention(layer.self_attn)
            for place, layer in enumerate(decoder.layers)
            if hasattr(layer, "self_attn")
        }
        self.norm = FusedNorm(*_weight_of(decoder.norm))
        self.frequencies, self.rope_scale = decoder.rotary_emb.inv_freq.float(), decoder.rotary_emb.attention_scaling
        self.head_dim: int = decoder.config.head_dim

    def rotation(self, positions: Tensor) -> Tensor:
        """RoPE as a matrix for each node, so that one product turns a layer's queries and keys."""
        angles = positions[:, None] * self.frequencies
        cos, sin, half = angles.cos() * self.rope_scale, angles.sin() * self.rope_scale, len(self.frequencies)
        turn: Tensor = self.embedding.new_zeros(len(positions), self.head_dim, self.head_dim)
        diagonal = turn.diagonal(0, 1, 2).fill_(1)  # A partial RoPE leaves the rest as it is.
        diagonal[:, :half] = diagonal[:, half : 2 * half] = cos
        turn.diagonal(half, 1, 2)[:, :half] = sin
        turn.diagonal(-half, 1, 2)[:, :half] = -sin
        return turn

    def __call__(
        self, tokens: Tensor, mixers: Sequence[Mixer], nodes: Nodes, taps: Collection[int]
    ) -> tuple[Tensor, dict[int, Tensor]]:
        """The logits, and the outputs of the tapped layers."""
        x, outputs = embedding(tokens, self.embedding), {}
        for place, (layer, mixer) in enumerate(zip(self.layers, mixers, strict=True)):
            x = layer(x, mixer, nodes)
            if place in taps:
                outputs[place] = x
        return self.head(self.norm(x)), outputs
