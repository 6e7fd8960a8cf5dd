"""How the target picks each token."""

import torch
from torch import Tensor

from dflash_core.runs.request import Sampling

BLOCK_ROWS = 128


def top_rows(logits: Tensor) -> Tensor:
    """`argmax` over the last axis. On a CPU that is eight times as slow as `amax`, so the best block is found first."""
    if logits.device.type != "cpu" or logits.shape[-1] % BLOCK_ROWS:
        return logits.argmax(-1)
    blocks: Tensor = logits.unflatten(-1, (-1, BLOCK_ROWS))
    best = blocks.amax(-1).argmax(-1)
    return best * BLOCK_ROWS + blocks.take_along_dim(best[..., None, None], dim=-2)[..., 0, :].argmax(-1)


def probabilities(logits: Tensor, sampling: Sampling) -> Tensor:  # [tokens, vocabulary]
    """Temperature, then top-k, then top-p, in transformers' order."""
    scores = logits.float() / sampling.temperature
    if 0 < sampling.top_k < scores.shape[-1]:
        scores = scores.masked_fill(scores < scores.topk(sampling.top_k).values[:, -1:], -torch.inf)
    chances = scores.softmax(-1)
    if sampling.top_p < 1:
        ordered, order = chances.sort(descending=True)
        kept = ordered * (ordered.cumsum(-1) - ordered < sampling.top_p)
        chances = torch.zeros_like(chances).scatter(-1, order, kept / kept.sum(-1, keepdim=True))
    return chances


def draws_for(sampling: Sampling, positions: int) -> Tensor:
    return torch.rand(positions, generator=torch.Generator().manual_seed(sampling.seed), dtype=torch.float64)


class TokenChooser:
    """Each output position has one random number, drawn beforehand.

    So a token depends only on its prefix and the seed, never on what was drafted: speculation keeps the target's
    distribution exactly, and gives the same text as plain decoding with the same seed.
    """

    def __init__(self, sampling: Sampling, positions: int, device: torch.device) -> None:
        self.sampling = sampling
        self.draws = draws_for(sampling, positions).to(device)

    def __call__(self, logits: Tensor, positions: Tensor) -> Tensor:
        if not self.sampling.temperature:
            return top_rows(logits)
        cumulative = probabilities(logits, self.sampling).cumsum(-1, dtype=torch.float64)
        thresholds = self.draws[positions, None] * cumulative[:, -1:]
        return torch.searchsorted(cumulative, thresholds, right=True)[:, 0].clamp(max=logits.shape[-1] - 1)
