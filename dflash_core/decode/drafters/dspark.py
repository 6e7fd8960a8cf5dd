"""DSpark: DFlash's block, then heads that go through it from left to right and see the token before each draft."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from dflash_core.decode.drafters.dflash import BlockProposer, Drafter
from dflash_core.decode.drafters.layers import Context
from dflash_core.decode.drafters.proposer import Proposals, chains
from dflash_core.decode.packed import fast_linear
from dflash_core.decode.speculation import Speculation
from dflash_core.families.dspark.layout import DSparkSpec


class MarkovHead(nn.Module):
    """Gives a few features for each draft. markov_w2 turns them into a bias on its logits."""

    def __init__(self, spec: DSparkSpec) -> None:
        super().__init__()
        rank, rows = spec.markov_rank, spec.vocab_size or 0
        self.kind = spec.markov_head_type
        self.markov_w1 = nn.Embedding(rows, rank)
        self.markov_w2 = nn.Embedding(spec.draft_vocab_size or rows, rank)  # Never packed: a shortlist takes its rows.
        if self.kind == "gated":
            self.gate_proj = nn.Linear(spec.hidden_size + rank, rank)
        if self.kind == "rnn":
            self.joint_proj = nn.Linear(spec.hidden_size + 2 * rank, 3 * rank)

    def forward(self, state: Tensor, before: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """One position's features, and the memory for the next. `before` is markov_w1 of the token before."""
        if self.kind == "gated":
            return self.gate_proj(torch.cat([state, before], dim=-1)).sigmoid() * before, None
        if self.kind == "rnn":
            memory = torch.zeros_like(before) if memory is None else memory
            gate, candidate, features = self.joint_proj(torch.cat([memory, before, state], dim=-1)).chunk(3, dim=-1)
            return features.tanh(), torch.lerp(candidate.tanh(), memory, gate.sigmoid())
        return before, None


class DSparkDrafter(Drafter):
    spec: DSparkSpec

    def __init__(self, spec: DSparkSpec, has_confidence_head: bool) -> None:
        super().__init__(spec)
        self.markov_head = MarkovHead(spec) if spec.markov_rank else None
        width = spec.hidden_size + spec.markov_rank * spec.confidence_head_with_markov
        self.confidence_head = nn.ModuleDict({"proj": nn.Linear(width, 1)} if has_confidence_head else {})

    def confidence(self, states: Tensor, previous: Tensor) -> Tensor:
        """The chance that it gives each draft of being accepted, from its state and the token before it."""
        return self.confidence_logits(states, previous).sigmoid()

    def confidence_logits(self, states: Tensor, previous: Tensor) -> Tensor:
        if self.markov_head and self.spec.confidence_head_with_markov:
            states = torch.cat([states, self.markov_head.markov_w1(previous)], dim=-1)
        rating: Tensor = self.confidence_head["proj"](states.contiguous())
        return rating[..., 0].float()


@dataclass(frozen=True)
class DSparkProposer(BlockProposer):
    """Its `states` are the block's, with the Markov head's features after them."""

    drafter: DSparkDrafter
    bias: Callable[[Tensor], Tensor] | None = None

    def states(
        self, previous: Tensor, anchors: Tensor, context: Context, drafts: int, masks: Tensor | None = None
    ) -> Tensor:
        if (markov := self.drafter.markov_head) is None:
            return super().states(previous, anchors, context, drafts, masks)
        first = self.drafter.spec.block_length(drafts) - drafts
        block = self.block(previous[..., 0], anchors, context, drafts, slice(first + previous.shape[-1]), masks)
        before = markov.markov_w1(previous).expand(*block.shape[:2], -1, -1)
        memory, joined = None, []
        for slot, state in enumerate(block.unbind(-2)):  # A slot that drafts nothing still moves the memory.
            features, memory = markov(state, before[..., max(0, slot - first), :], memory)
            joined.append(torch.cat([state, features], dim=-1))
        return torch.stack(joined[first:], dim=-2)

    def logits(self, states: Tensor) -> Tensor:
        hidden = self.drafter.spec.hidden_size
        logits = super().logits(states[..., :hidden].contiguous())
        return logits + self.bias(states[..., hidden:].contiguous()) if self.bias else logits

    def with_rows(self, head: Tensor, rows: Tensor) -> Self:
        markov = self.drafter.markov_head
        return replace(super().with_rows(head, rows), bias=markov and fast_linear(markov.markov_w2.weight[rows]))

    def takes_likeliest(self, speculation: Speculation) -> bool:
        return not (speculation.min_confidence and self.drafter.confidence_head)

    def has_fixed_shape(self, speculation: Speculation) -> bool:
        return self.takes_likeliest(speculation)

    def propose(
        self, tokens: Tensor, anchors: Tensor, context: Context, speculation: Speculation, rooms: list[int]
    ) -> Proposals:
        block = self.block(tokens[:, None], anchors[:, None], context, speculation.drafts)[:, 0]
        first, markov = block.shape[1] - speculation.drafts, self.drafter.markov_head
        logits = super().logits(block[:, first:].contiguous())
        path, memory = [tokens], None
        for slot, state in enumerate(block.unbind(1)):
            if markov:
                features, memory = markov(state, markov.markov_w1(path[-1]), memory)
            if slot >= first:
                if self.bias:
                    logits[:, slot - first] += self.bias(features)
                path.append(self.likeliest(logits[:, slot - first]))
        drafted = torch.stack(path, dim=1)
        if not self.takes_likeliest(speculation):
            is_sure = self.drafter.confidence(block[:, first:], drafted[:, :-1]) >= speculation.min_confidence
            rooms = list(map(min, rooms, is_sure.cumprod(1).sum(1).tolist()))
        return Proposals(chains(tokens, drafted[:, 1:], rooms), logits)
