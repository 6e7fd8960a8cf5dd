"""The DFlash drafter's forward pass. Parameter names are the checkpoint's own.

One call drafts any number of blocks over one sequence: decoding passes a single anchor, training passes many.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers.activations import ACT2FN

from dflash_core.decode.dflash2 import BlockConvolution, Selector, convolve
from dflash_core.decode.rotary import Rotary, Rotation
from dflash_core.pair.spec import DrafterSpec, LayerMask


@dataclass(frozen=True)
class Context:
    """Every layer's keys and values for consecutive positions of a sequence."""

    keys: Tensor  # [layers, kv_heads, tokens, head_dim]
    values: Tensor


def visibility(mask: LayerMask, anchors: Tensor, block_size: int, context_length: int) -> Tensor:
    """[queries, context + queries]: a block sees the context before its anchor, and itself."""
    device = anchors.device
    block = torch.arange(len(anchors), device=device).repeat_interleave(block_size)
    queries = _block_positions(anchors, block_size)
    context = torch.arange(context_length, device=device)
    visible = torch.cat([context < anchors[block, None], block == block[:, None]], dim=1)
    distance = queries[:, None] - torch.cat([context, queries])
    if mask.causal:
        visible &= distance >= 0
    if mask.window is not None:
        visible &= distance.abs() < mask.window
    return visible


def _block_positions(anchors: Tensor, block_size: int) -> Tensor:
    return (anchors[:, None] + torch.arange(block_size, device=anchors.device)).flatten()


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

    def _heads(self, x: Tensor) -> Tensor:  # [tokens, width] to [heads, tokens, head_dim]
        return x.view(len(x), -1, self.head_dim).transpose(0, 1)

    def keys_and_values(self, x: Tensor, rotate: Rotation) -> tuple[Tensor, Tensor]:
        return rotate(self.k_norm(self._heads(self.k_proj(x)))), self._heads(self.v_proj(x))

    def forward(self, x: Tensor, rotate: Rotation, keys: Tensor, values: Tensor, visible: Tensor) -> Tensor:
        queries = rotate(self.q_norm(self._heads(self.q_proj(x))))
        own_keys, own_values = self.keys_and_values(x, rotate)
        keys, values = torch.cat([keys, own_keys], dim=1), torch.cat([values, own_values], dim=1)
        mixed = scaled_dot_product_attention(queries[None], keys[None], values[None], visible, enable_gqa=True)
        out: Tensor = self.o_proj(mixed[0].transpose(0, 1).flatten(1))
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

    def forward(self, x: Tensor, rotate: Rotation, keys: Tensor, values: Tensor, visible: Tensor) -> Tensor:
        def attend(normed: Tensor) -> Tensor:
            out: Tensor = self.self_attn(normed.flatten(0, 1), rotate, keys, values, visible)
            return out.view_as(normed)

        x = x + _filtered(attend, self.attention_conv, self.input_layernorm(x))
        return x + _filtered(self.mlp, self.mlp_conv, self.post_attention_layernorm(x))


def _convolution(spec: DrafterSpec) -> BlockConvolution | None:
    if not spec.conv_kernel_size or not spec.conv_group_size:
        return None
    return BlockConvolution(spec.hidden_size, spec.conv_kernel_size, spec.conv_group_size)


def _filtered(sublayer: Callable[[Tensor], Tensor], convolution: BlockConvolution | None, x: Tensor) -> Tensor:
    if convolution is None:
        return sublayer(x)
    before, after = convolution(x).unbind(dim=2)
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

    def context(self, taps: Tensor, start: int = 0) -> Context:  # [tokens, taps * hidden]
        """Project the target's tapped states, which stand at positions `start` and on."""
        return self.mixed_context(self.fc(taps), start)

    def mixed_context(self, mixed: Tensor, start: int = 0) -> Context:  # [tokens, hidden], what fc gave
        x = self.hidden_norm(mixed)
        rotate = self.rotary(torch.arange(start, start + len(x), device=x.device), x.dtype)
        keys, values = zip(*(layer.self_attn.keys_and_values(x, rotate) for layer in self._layers), strict=True)
        return Context(torch.stack(keys), torch.stack(values))

    def forward(self, blocks: Tensor, anchors: Tensor, context: Context) -> Tensor:
        """Embedded blocks [anchors, block, hidden], each starting at its anchor's position, to final states."""
        block_size, masks = blocks.shape[1], self.spec.masks
        rotate = self.rotary(_block_positions(anchors, block_size), blocks.dtype)
        visible = {mask: visibility(mask, anchors, block_size, context.keys.shape[2]) for mask in set(masks)}
        x = blocks
        for layer, mask, keys, values in zip(self._layers, masks, context.keys, context.values, strict=True):
            x = layer(x, rotate, keys, values, visible[mask])
        out: Tensor = self.norm(x)
        return out

    def shape_logits(self, logits: Tensor) -> Tensor:
        if self.spec.output_multiplier != 1:
            logits = logits * self.spec.output_multiplier
        cap = self.spec.final_logit_softcapping
        return cap * torch.tanh(logits / cap) if cap and cap > 0 else logits
