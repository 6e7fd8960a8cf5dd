"""The DFlash drafter's forward pass. Parameter names are the checkpoint's own.

One call drafts any number of blocks over each sequence of a batch: decoding passes one anchor, training and
calibration pass many. A batch axis of 1 stands for the whole batch.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dflash_core.decode.drafters.dflash2 import BlockConvolution, Selector, convolve
from dflash_core.decode.drafters.layers import Attention, Context, Mlp, Network
from dflash_core.decode.drafters.proposer import Proposals, Proposer
from dflash_core.decode.rotary import Rotation
from dflash_core.decode.speculation import Speculation
from dflash_core.decode.tree import Tree, best_tree, chain
from dflash_core.families.dflash.spec import DrafterSpec, LayerMask

WHOLE_BLOCK = slice(None)


def visibility(mask: LayerMask, anchors: Tensor, block_size: int, in_context: range) -> Tensor:
    """[batch, 1, queries, context + queries]: a block sees the context before its anchor, and itself."""
    block = torch.arange(anchors.shape[1], device=anchors.device).repeat_interleave(block_size)
    context = torch.arange(in_context.start, in_context.stop, device=anchors.device).expand(len(anchors), -1)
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


class Layer(nn.Module):
    def __init__(self, spec: DrafterSpec) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(spec.hidden_size, eps=spec.rms_norm_eps)
        self.self_attn = Attention(spec, spec.hidden_size)
        self.post_attention_layernorm = nn.RMSNorm(spec.hidden_size, eps=spec.rms_norm_eps)
        self.mlp = Mlp(spec)
        self.attention_conv, self.mlp_conv = _convolution(spec), _convolution(spec)

    def forward(
        self, x: Tensor, rotate: Rotation, keys: Tensor, values: Tensor, visible: Tensor, offsets: slice
    ) -> Tensor:
        def attend(normed: Tensor) -> Tensor:
            out: Tensor = self.self_attn(normed.flatten(1, 2), rotate, keys, values, visible)[0]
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


class Drafter(Network):
    spec: DrafterSpec

    def __init__(self, spec: DrafterSpec) -> None:
        super().__init__(spec)
        self.fc = nn.Linear(len(spec.target_layer_ids) * spec.hidden_size, spec.hidden_size, bias=False)
        self.hidden_norm = nn.RMSNorm(spec.hidden_size, eps=spec.rms_norm_eps)
        self._layers = [Layer(spec) for _ in spec.layer_types]
        self.layers = nn.ModuleList(self._layers)
        self.norm = nn.RMSNorm(spec.hidden_size, eps=spec.rms_norm_eps)
        self.candidate_selector = None
        if spec.selector_rank and spec.selector_top_k and spec.vocab_size:
            self.candidate_selector = Selector(
                spec.hidden_size, spec.vocab_size, spec.selector_rank, spec.selector_top_k
            )

    def mix(self, taps: Tensor) -> Tensor:
        mixed: Tensor = self.fc(taps)
        return mixed

    @property
    def mixes_linearly(self) -> bool:
        return True

    @property
    def window(self) -> int | None:
        return self.spec.sliding_window if all(mask.window for mask in self.spec.masks) else None

    def context(self, mixed: Tensor, start: int | Tensor = 0) -> Context:
        """From `mixed` [batch, tokens, hidden], at positions from `start`."""
        x = self.hidden_norm(mixed)
        rotate = self.rotary(start + torch.arange(x.shape[1], device=x.device)[None], x.dtype)
        keys, values = zip(*(layer.self_attn.keys_and_values(x, rotate) for layer in self._layers), strict=True)
        return Context(torch.stack(keys), torch.stack(values), x[None, :, None, :, :0])

    def forward(self, blocks: Tensor, anchors: Tensor, context: Context, offsets: slice = WHOLE_BLOCK) -> Tensor:
        """The final states at `offsets` within each block.

        `blocks` [batch, anchors, block, hidden] are embedded tokens, and `anchors` [batch, anchors] their positions.
        """
        block_size, masks = blocks.shape[2], self.spec.masks
        rotate = self.rotary(_block_positions(anchors, block_size), blocks.dtype)
        visible = {mask: visibility(mask, anchors, block_size, context.within(mask.window)) for mask in set(masks)}
        x = blocks
        for layer, mask, keys, values in zip(self._layers, masks, context.keys, context.values, strict=True):
            first, wanted = context.within(mask.window).start, offsets if layer is self._layers[-1] else WHOLE_BLOCK
            x = layer(x, rotate, keys[:, :, first:], values[:, :, first:], visible[mask], wanted)
        out: Tensor = self.norm(x)
        return out

    def shape_logits(self, logits: Tensor) -> Tensor:
        if self.spec.output_multiplier != 1:
            logits = logits * self.spec.output_multiplier
        cap = self.spec.final_logit_softcapping
        return cap * torch.tanh(logits / cap) if cap and cap > 0 else logits


@dataclass(frozen=True)
class BlockProposer(Proposer):
    drafter: Drafter

    def context(self, mixed: Tensor, following: Tensor, start: int | Tensor = 0) -> Context:
        return self.drafter.context(mixed, start)

    def states(
        self, previous: Tensor, anchors: Tensor, context: Context, drafts: int, masks: Tensor | None = None
    ) -> Tensor:
        first = self.drafter.spec.block_length(drafts) - drafts
        return self.block(previous[..., 0], anchors, context, drafts, slice(first, first + previous.shape[-1]), masks)

    def block(
        self,
        anchor_tokens: Tensor,
        anchors: Tensor,
        context: Context,
        drafts: int,
        offsets: slice = WHOLE_BLOCK,
        masks: Tensor | None = None,
    ) -> Tensor:
        """The final states at `offsets` of each block that gives so many drafts."""
        spec = self.drafter.spec
        fill = anchor_tokens.new_full((1,), spec.mask_token_id) if masks is None else masks
        rows = max(len(anchor_tokens), len(fill))
        blocks = fill[:, None, None].expand(rows, anchors.shape[1], spec.block_length(drafts)).clone()
        blocks[..., 0] = anchor_tokens
        states: Tensor = self.drafter(self.embedding[blocks] * spec.input_embedding_scale, anchors, context, offsets)
        return states

    def logits(self, states: Tensor) -> Tensor:
        return self.drafter.shape_logits(super().logits(states))

    def takes_likeliest(self, speculation: Speculation) -> bool:
        return not speculation.tree_budget and not self.drafter.candidate_selector

    def propose(
        self, tokens: Tensor, anchors: Tensor, context: Context, speculation: Speculation, rooms: list[int]
    ) -> Proposals:
        states, logits = self._drafted(tokens, anchors, context, speculation.drafts)
        trees = [
            self.tree(tokens[row : row + 1], states[row, :room], logits[row, :room], speculation.tree_budget)
            for row, room in enumerate(rooms)
        ]
        return Proposals(trees, logits)

    def propose_all(
        self, token: Tensor, anchor: Tensor, context: Context, speculation: Speculation, room: Tensor
    ) -> Proposals:
        if not speculation.tree_budget:
            return super().propose_all(token, anchor, context, speculation, room)
        states, logits = self._drafted(token, anchor, context, speculation.drafts)
        is_beyond = torch.arange(speculation.drafts, device=room.device)[:, None] >= room
        within = logits[0].masked_fill(is_beyond, -torch.inf)  # So that the budget is spent within the room.
        return Proposals([self.tree(token, states[0], within, speculation.tree_budget)], logits)

    def _drafted(self, tokens: Tensor, anchors: Tensor, context: Context, drafts: int) -> tuple[Tensor, Tensor]:
        states = self.block(tokens[:, None], anchors[:, None], context, drafts, slice(-drafts, None))[:, 0].contiguous()
        return states, self.logits(states)

    def tree(self, anchor: Tensor, states: Tensor, logits: Tensor, budget: int) -> Tree:
        """One block's drafts: the likeliest chain, or with a `budget` the best tree of that many nodes."""
        if budget and len(logits):
            return best_tree(anchor, logits.float().log_softmax(-1), self.token_ids, budget)
        if self.drafter.candidate_selector and len(logits):
            return chain(anchor, self.drafter.candidate_selector(anchor, states, logits, self.token_ids))
        return chain(anchor, self.likeliest(logits))
