"""The DFlash drafter's forward pass. Parameter names are the checkpoint's own.

One call drafts any number of blocks over each sequence of a batch: decoding passes one anchor, training and
calibration pass many. A batch axis of 1 stands for the whole batch.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN

from dflash_core.decode.attention import grouped_attention
from dflash_core.decode.dflash2 import BlockConvolution, Selector, convolve
from dflash_core.decode.rotary import Rotary, Rotation
from dflash_core.families.dflash.spec import DrafterSpec, LayerMask

WHOLE_BLOCK = slice(None)


@dataclass(frozen=True)
class Context:
    """Every layer's keys and values for consecutive positions of a sequence."""

    keys: Tensor  # [layers, batch, kv_heads, tokens, head_dim]
    values: Tensor


def visibility(mask: LayerMask, anchors: Tensor, block_size: int, context_length: int) -> Tensor:
    """[batch, 1, queries, context + queries]: a block sees the context before its anchor, and itself."""
    block = torch.arange(anchors.shape[1], device=anchors.device).repeat_interleave(block_size)
    context = torch.arange(context_length, device=anchors.device).expand(len(anchors), -1)
    own = (block == block[:, None]).expand(len(anchors), -1, -1)
    visible = torch.cat([context[:, None] < anchors[:, block, None], own], dim=2)
    if mask.causal or mask.window:
        queries = _block_positions(anchors, block_size)
        distance = queries[:, :, None] - torch.cat([context, queries], dim=1)[:, None]
        if mask.causal:
            visible &= distance >= 0
        if mask.window:
            visible &= distance.abs() < mask.window
    return visible[:, None]


def _block_positions(anchors: Tensor, block_size: int) -> Tensor:
    return (anchors[..., None] + torch.arange(block_size, device=anchors.device)).flatten(1)


class Attention(nn.Module):
    def __init__(self, spec: DrafterSpec) -> None:
        super().__init__()
        self.head_dim = spec.head_dim
        q_width, kv_width = spec.num_attention_heads * spec.head_dim, spec.num_key_value_heads * spec.head_dim
        self.q_proj = nn.Linear(spec.hidden_size, q_width, bias=spec.attention_bias)
        self.k_proj = nn.Linear(spec.hidden_size, kv_width, bias=spec.attention_bias)
        self.v_proj = nn.Linear(spec.hidden_size, kv_width, bias=spec.attention_bias)
        self.o_proj = nn.Linear(q_width, spec.hidden_size, bias=spec.attention_bias)
        self.q_norm = nn.RMSNorm(spec.head_dim, eps=spec.rms_norm_eps)
        self.k_norm = nn.RMSNorm(spec.head_dim, eps=spec.rms_norm_eps)

    def _heads(self, x: Tensor) -> Tensor:  # [batch, tokens, width] to [batch, heads, tokens, head_dim]
        return x.view(*x.shape[:2], -1, self.head_dim).transpose(1, 2)

    def keys_and_values(self, x: Tensor, rotate: Rotation) -> tuple[Tensor, Tensor]:
        return rotate(self.k_norm(self._heads(self.k_proj(x)))), self._heads(self.v_proj(x))

    def forward(self, x: Tensor, rotate: Rotation, keys: Tensor, values: Tensor, visible: Tensor) -> Tensor:
        queries = rotate(self.q_norm(self._heads(self.q_proj(x))))
        own_keys, own_values = self.keys_and_values(x, rotate)
        batch = (max(len(x), len(keys)), -1, -1, -1)
        keys = torch.cat([keys.expand(batch), own_keys.expand(batch)], dim=2)
        values = torch.cat([values.expand(batch), own_values.expand(batch)], dim=2)
        mixed = grouped_attention(queries.expand(batch), keys, values, visible)
        out: Tensor = self.o_proj(mixed.transpose(1, 2).flatten(2))
        return out


class Mlp(nn.Module):
    def __init__(self, spec: DrafterSpec) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(spec.hidden_size, spec.intermediate_size, bias=False)
        self.up_proj = nn.Linear(spec.hidden_size, spec.intermediate_size, bias=False)
        self.down_proj = nn.Linear(spec.intermediate_size, spec.hidden_size, bias=False)
        self.activation = ACT2FN[spec.hidden_act]

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.down_proj(self.activation(self.gate_proj(x)) * self.up_proj(x))
        return out


class Layer(nn.Module):
    def __init__(self, spec: DrafterSpec) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(spec.hidden_size, eps=spec.rms_norm_eps)
        self.self_attn = Attention(spec)
        self.post_attention_layernorm = nn.RMSNorm(spec.hidden_size, eps=spec.rms_norm_eps)
        self.mlp = Mlp(spec)
        self.attention_conv, self.mlp_conv = _convolution(spec), _convolution(spec)

    def forward(
        self, x: Tensor, rotate: Rotation, keys: Tensor, values: Tensor, visible: Tensor, offsets: slice
    ) -> Tensor:
        def attend(normed: Tensor) -> Tensor:
            out: Tensor = self.self_attn(normed.flatten(1, 2), rotate, keys, values, visible)
            return out.view(-1, *normed.shape[1:])

        x = x + _filtered(attend, self.attention_conv, self.input_layernorm(x))
        if self.mlp_conv is None:  # No later operation mixes positions, so the unwanted ones can go now.
            x, offsets = x[:, :, offsets], WHOLE_BLOCK
        return (x + _filtered(self.mlp, self.mlp_conv, self.post_attention_layernorm(x)))[:, :, offsets]


def _convolution(spec: DrafterSpec) -> BlockConvolution | None:
    if not spec.conv_kernel_size or not spec.conv_group_size:
        return None
    return BlockConvolution(spec.hidden_size, spec.conv_kernel_size, spec.conv_group_size)


def _filtered(sublayer: Callable[[Tensor], Tensor], convolution: BlockConvolution | None, x: Tensor) -> Tensor:
    if convolution is None:
        return sublayer(x)
    before, after = convolution(x).unbind(dim=-3)
    return convolve(sublayer(convolve(x, before)), after)


class Drafter(nn.Module):
    def __init__(self, spec: DrafterSpec) -> None:
        super().__init__()
        self.spec = spec
        self.fc = nn.Linear(len(spec.target_layer_ids) * spec.hidden_size, spec.hidden_size, bias=False)
        self.hidden_norm = nn.RMSNorm(spec.hidden_size, eps=spec.rms_norm_eps)
        self._layers = [Layer(spec) for _ in spec.layer_types]
        self.layers = nn.ModuleList(self._layers)
        self.norm = nn.RMSNorm(spec.hidden_size, eps=spec.rms_norm_eps)
        self.rotary = Rotary(spec)
        self.candidate_selector = None
        if spec.selector_rank and spec.selector_top_k and spec.vocab_size:
            self.candidate_selector = Selector(
                spec.hidden_size, spec.vocab_size, spec.selector_rank, spec.selector_top_k
            )

    def context(self, taps: Tensor, start: int = 0) -> Context:  # [batch, tokens, taps * hidden]
        """Project the target's tapped states, which stand at positions `start` and on."""
        return self.mixed_context(self.fc(taps), start)

    def mixed_context(self, mixed: Tensor, start: int = 0) -> Context:  # [batch, tokens, hidden], what fc gave
        x = self.hidden_norm(mixed)
        rotate = self.rotary(torch.arange(start, start + x.shape[1], device=x.device)[None], x.dtype)
        keys, values = zip(*(layer.self_attn.keys_and_values(x, rotate) for layer in self._layers), strict=True)
        return Context(torch.stack(keys), torch.stack(values))

    def forward(self, blocks: Tensor, anchors: Tensor, context: Context, offsets: slice = WHOLE_BLOCK) -> Tensor:
        """The final states at `offsets` within each block.

        `blocks` [batch, anchors, block, hidden] are embedded tokens, and `anchors` [batch, anchors] their positions.
        """
        block_size, masks = blocks.shape[2], self.spec.masks
        rotate = self.rotary(_block_positions(anchors, block_size), blocks.dtype)
        visible = {mask: visibility(mask, anchors, block_size, context.keys.shape[3]) for mask in set(masks)}
        x = blocks
        for layer, mask, keys, values in zip(self._layers, masks, context.keys, context.values, strict=True):
            x = layer(x, rotate, keys, values, visible[mask], offsets if layer is self._layers[-1] else WHOLE_BLOCK)
        out: Tensor = self.norm(x)
        return out

    def with_spec(self, spec: DrafterSpec) -> "Drafter":
        """The same weights with other hidden settings."""
        other = copy(self)
        other.spec = spec
        other._modules = {**self._modules, "rotary": Rotary(spec)}
        return other

    def shape_logits(self, logits: Tensor) -> Tensor:
        if self.spec.output_multiplier != 1:
            logits = logits * self.spec.output_multiplier
        cap = self.spec.final_logit_softcapping
        return cap * torch.tanh(logits / cap) if cap and cap > 0 else logits
