"""Drafters that propose one token at a time with one layer: EAGLE-3 and MTP.

Entry i of such a drafter's sequence joins the target's state at position i with token i + 1, and predicts token i + 2.
Each further draft takes the drafter's own last state in place of the target's. With one layer, an entry's key and value
depend only on its input, so the context needs no attention.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dflash_core.decode.drafters.layers import Attention, Context, Network, Norm
from dflash_core.decode.drafters.proposer import Proposals, Proposer, chains
from dflash_core.decode.speculation import Speculation
from dflash_core.families.base.spec import Spec


class ChainedLayer(nn.Module):
    def __init__(self, spec: Spec, attention: Attention, mlp: nn.Module, norm: Norm) -> None:
        super().__init__()
        self.self_attn, self.mlp = attention, mlp
        self.input_layernorm = norm(spec.hidden_size, spec.rms_norm_eps)
        self.post_attention_layernorm = norm(spec.hidden_size, spec.rms_norm_eps)


class ChainedDrafter(Network):
    def __init__(self, spec: Spec, layer: ChainedLayer, norm: Norm) -> None:
        super().__init__(spec)
        self.layers, self.norm = nn.ModuleList([layer]), norm(spec.hidden_size, spec.rms_norm_eps)
        self._layers = [layer]

    @property
    def layer(self) -> ChainedLayer:
        return self._layers[0]

    def entry(self, embedded: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """What the attention reads, and what the residual stream starts from."""
        raise NotImplementedError

    @property
    def feeds_back_normed(self) -> bool:
        """Whether the next draft reads the state after the last norm."""
        return True


@dataclass(frozen=True)
class ChainedProposer(Proposer):
    drafter: ChainedDrafter

    def context(self, mixed: Tensor, following: Tensor, start: int | Tensor = 0) -> Context:
        x, _ = self.drafter.entry(self.embedding[following].expand_as(mixed), mixed)
        rotate = self.drafter.rotary(start + torch.arange(x.shape[1], device=x.device)[None], x.dtype)
        keys, values = self.drafter.layer.self_attn.keys_and_values(x, rotate)
        return Context(keys[None], values[None], mixed[None, :, None])

    def states(
        self, previous: Tensor, anchors: Tensor, context: Context, drafts: int, masks: Tensor | None = None
    ) -> Tensor:
        step = self._stepper(anchors, context, previous.shape[-1])
        return torch.stack([step(tokens) for tokens in previous.unbind(-1)], dim=-2)

    def propose(
        self, tokens: Tensor, anchors: Tensor, context: Context, speculation: Speculation, rooms: list[int]
    ) -> Proposals:
        drafts = max(1, min(speculation.drafts, max(rooms)))
        step, path, logits = self._stepper(anchors[:, None], context, drafts), [tokens[:, None]], []
        for _ in range(drafts):
            logits.append(self.logits(step(path[-1])))
            path.append(self.likeliest(logits[-1]))
        return Proposals(chains(tokens, torch.cat(path[1:], dim=1), rooms), torch.cat(logits, dim=1))

    def _stepper(self, anchors: Tensor, context: Context, drafts: int) -> Callable[[Tensor], Tensor]:
        """Each call takes the tokens [batch, anchors] before the next drafts, and returns those drafts' states."""
        drafter, layer, inputs = self.drafter, self.drafter.layer, context.inputs[0, :, 0]
        state = inputs[torch.arange(len(inputs), device=inputs.device)[:, None], anchors - 1]
        seen, count = context.within(drafter.window), anchors.shape[1]
        keys, values = context.keys[0, :, :, seen.start :], context.values[0, :, :, seen.start :]
        positions = anchors - 1 + torch.arange(drafts, device=anchors.device)[:, None, None]
        upcoming = zip(positions, _visibility(positions, seen, drafter.window), strict=True)

        def step(tokens: Tensor) -> Tensor:
            nonlocal state, keys, values
            at, visible = next(upcoming)
            x, residual = drafter.entry(self.embedding[tokens].expand_as(state), state)
            rotate = drafter.rotary(at, x.dtype)
            attended, keys, values = layer.self_attn(x, rotate, keys, values, visible[..., : keys.shape[2] + count])
            x = residual + attended
            x = x + layer.mlp(layer.post_attention_layernorm(x))
            normed: Tensor = drafter.norm(x)
            state = normed if drafter.feeds_back_normed else x
            return normed

        return step


def _visibility(positions: Tensor, in_context: range, window: int | None) -> Tensor:
    """[drafts, batch, 1, anchors, context + drafts * anchors], for entries at `positions` [drafts, batch, anchors].

    An entry sees the context before its chain's first entry, and the entries of its own chain.
    """
    drafts, batch, count = positions.shape
    context = torch.arange(in_context.start, in_context.stop, device=positions.device).expand(batch, -1)
    own = torch.eye(count, dtype=torch.bool, device=positions.device).repeat(batch, 1, drafts)
    visible = torch.cat([context[:, None] < positions[0, :, :, None], own], dim=2).expand(drafts, -1, -1, -1)
    if window:
        seen = torch.cat([context, positions.transpose(0, 1).flatten(1)], dim=1)
        visible = visible & (positions[..., None] - seen[:, None] < window)
    return visible[:, :, None]
