"""The gated delta rule, which is the recurrence in a Qwen3.5 linear-attention layer.

For one head with state S [key, value], a token does  S ← exp(g)·S,  u = β·(v − Sᵀk),  S ← S + k·uᵀ,  and outputs Sᵀq.
Drafts are scored without touching S. Once the accepted ones are known, S moves past them in one go for all layers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import pad

L2_NORM_EPS = 1e-6  # As in transformers and flash-linear-attention.


class Projected(NamedTuple):
    """One layer's inputs to the rule, in float32. Each key head serves several consecutive value heads."""

    query_key: Tensor  # [nodes, 2, key_heads, key_dim], not yet normalised
    value: Tensor  # [nodes, value_heads, value_dim]
    log_decay: Tensor  # [nodes, value_heads]
    beta: Tensor  # [nodes, value_heads]


class Lines(NamedTuple):
    """[nodes, nodes], by whether the column is on the row's line: it is that node or one of its ancestors."""

    ones: Tensor
    """1 or 0."""
    logarithm: Tensor

    @classmethod
    def of(cls, ancestry: Tensor) -> "Lines":
        return cls(ones := ancestry.float(), ones.log())


Pending = tuple[Tensor, ...]
"""What `score` leaves for `advance`, for one layer."""


class DeltaRule(Protocol):
    """A state is [value_heads, key_dim, value_dim], and outputs are [nodes, value_heads, value_dim]."""

    def step(self, state: Tensor, token: Projected) -> Tensor:
        """Return the output of one token that will certainly be kept, and update `state` with it."""

    def score(self, state: Tensor, nodes: Projected, lines: Lines) -> tuple[Tensor, Pending]:
        """Return each node's output as if only its ancestors had followed `state`. `state` does not change."""

    def advance(self, states: Tensor, pending: Sequence[Pending], path: Tensor) -> None:
        """Update the `states` [layers, ...] with the scored nodes at `path`. Repeats of its last one count once."""


class ClosedForm:
    """Plain PyTorch, for any tree. With G the log decay summed along each node's line, and D[i, j] = exp(G[i] − G[j])
    where node j is on node i's line and 0 elsewhere:

        (I + strictly_lower(β·D ∘ KKᵀ)) U = β·(V − exp(G)·KS)
        outputs = exp(G)·QS + (D ∘ QKᵀ) U
        S after node n = exp(G[n])·S + (D[n]·K)ᵀ U
    """

    def step(self, state: Tensor, token: Projected) -> Tensor:
        query, key = _normalised(token.query_key)[0].repeat_interleave(len(state) // token.query_key.shape[2], dim=1)
        state.mul_(token.log_decay[0, :, None, None].exp())
        update = (token.value[0, :, None] - key[:, None] @ state) * token.beta[0, :, None, None]
        state.addcmul_(key[..., None], update)
        return torch.matmul(query[:, None], state).transpose(0, 1)

    def score(self, state: Tensor, nodes: Projected, lines: Lines) -> tuple[Tensor, Pending]:
        count, _, key_heads, _ = nodes.query_key.shape

        def by_head(x: Tensor) -> Tensor:  # [nodes, value_heads, width] to [key_heads, served heads, nodes, width]
            return torch.unflatten(x.transpose(0, 1), 0, (key_heads, -1))

        # Queries stand above keys, so that one product serves both: [key_heads, 1, 2 * nodes, key_dim].
        both = _normalised(nodes.query_key).permute(2, 1, 0, 3).reshape(key_heads, 1, 2 * count, -1)
        keys, beta = both[:, :, count:], by_head(nodes.beta[..., None])
        summed = by_head((lines.ones @ nodes.log_decay)[..., None])
        decay = (summed - summed.mT).add_(lines.logarithm).exp_()
        from_state = (both @ state.unflatten(0, (key_heads, -1))).unflatten(2, (2, count)) * summed.exp()[:, :, None]
        from_nodes = (both @ keys.mT).unflatten(2, (2, count)) * decay[:, :, None]
        updates = torch.linalg.solve_triangular(
            beta * from_nodes[:, :, 1],
            beta * (by_head(nodes.value) - from_state[:, :, 1]),
            upper=False,
            unitriangular=True,
        )
        outputs = from_state[:, :, 0] + from_nodes[:, :, 0] @ updates
        return outputs.flatten(0, 1).transpose(0, 1), (keys, updates, summed)

    def advance(self, states: Tensor, pending: Sequence[Pending], path: Tensor) -> None:
        keys, updates, summed = (torch.stack(each).index_select(-2, path) for each in zip(*pending, strict=True))
        last = summed[..., -1:, :]
        flat = states.flatten(0, 1).mul_(last.exp().flatten(0, 2))
        flat.baddbmm_(((last - summed).exp() * _is_new(path)[:, None] * keys).flatten(0, 2).mT, updates.flatten(0, 2))


def _is_new(path: Tensor) -> Tensor:
    return pad(path[1:] != path[:-1], (1, 0), value=True)


def _normalised(query_key: Tensor) -> Tensor:
    """Scale both to length 1, and then the queries by 1 / √key_dim."""
    size = query_key.shape[-1]
    scaled: Tensor = query_key * vecdot(query_key, query_key).add_(L2_NORM_EPS).rsqrt_()[..., None]
    scaled[:, 0].mul_(size**-0.5)
    return scaled


@dataclass(frozen=True)
class FusedChain:
    """flash-linear-attention's recurrent kernel, which walks a whole chain in one launch. It cannot branch."""

    kernel: Callable[..., tuple[Tensor, Tensor]]

    def step(self, state: Tensor, token: Projected) -> Tensor:
        outputs, after = self._run(state[None], Projected(*(each[None] for each in token)), output_final_state=True)
        state.copy_(after[0])
        return outputs[0]

    def score(self, state: Tensor, nodes: Projected, lines: Lines) -> tuple[Tensor, Pending]:
        outputs, _ = self._run(state[None], Projected(*(each[None] for each in nodes)), output_final_state=False)
        return outputs[0], nodes

    def advance(self, states: Tensor, pending: Sequence[Pending], path: Tensor) -> None:
        accepted = Projected(*(torch.stack(each)[:, : len(path)] for each in zip(*pending, strict=True)))
        is_new = _is_new(path)[:, None]  # With no decay and no beta, a token leaves the state as it is.
        accepted = accepted._replace(log_decay=accepted.log_decay * is_new, beta=accepted.beta * is_new)
        states.copy_(self._run(states, accepted, output_final_state=True)[1])

    def _run(self, states: Tensor, batch: Projected, output_final_state: bool) -> tuple[Tensor, Tensor]:
        return self.kernel(
            *batch.query_key.unbind(2),
            batch.value,
            g=batch.log_decay,
            beta=batch.beta,
            initial_state=states,
            output_final_state=output_final_state,
            use_qk_l2norm_in_kernel=True,
        )


@cache
def chain_rule(device_type: str) -> DeltaRule:
    """The fastest rule for a plain step or a chain on such a device."""
    if device_type != "cuda":
        return ClosedForm()
    try:
        from fla.ops.gated_delta_rule import fused_recurrent_gated_delta_rule
    except ImportError:
        return ClosedForm()
    return FusedChain(fused_recurrent_gated_delta_rule)
