"""How the target picks each token."""

import torch
from torch import Tensor

from dflash_core.workload.request import Sampling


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


class TokenChooser:
    """Each output position has one random number, drawn beforehand.

    So a token depends only on its prefix and the seed, never on what was drafted: speculation keeps the target's
    distribution exactly, and gives the same text as plain decoding with the same seed.
    """

    def __init__(self, sampling: Sampling, positions: int, device: torch.device) -> None:
        self.sampling = sampling
        generator = torch.Generator().manual_seed(sampling.seed)
        self.draws = torch.rand(positions, generator=generator, dtype=torch.float64).to(device)

    def __call__(self, logits: Tensor, positions: Tensor) -> Tensor:
        if not self.sampling.temperature:
            return logits.argmax(-1)
        cumulative = probabilities(logits, self.sampling).cumsum(-1, dtype=torch.float64)
        thresholds = self.draws[positions, None] * cumulative[:, -1:]
        return torch.searchsorted(cumulative, thresholds, right=True)[:, 0].clamp(max=logits.shape[-1] - 1)
