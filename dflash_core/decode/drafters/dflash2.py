"""What DFlash2 adds to a drafter: a short convolution around each sublayer, and a selector over the top logits."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad


class BlockConvolution(nn.Module):
    """Two causal filters within a block: one for a sublayer's input and one for its output."""

    def __init__(self, hidden_size: int, kernel_size: int, group_size: int) -> None:
        super().__init__()
        self.group_size = group_size
        self.base_kernel = nn.Parameter(torch.zeros(2, kernel_size, hidden_size))
        self.kernel_projection = nn.Linear(hidden_size, 2 * kernel_size * hidden_size // group_size, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """[..., hidden] to [..., 2, kernel, hidden]: both filters' weights, which depend on the sublayer's input."""
        dynamic: Tensor = self.kernel_projection(x).unflatten(-1, (*self.base_kernel.shape[:2], -1))
        return self.base_kernel + dynamic.repeat_interleave(self.group_size, dim=-1)


def convolve(x: Tensor, kernel: Tensor) -> Tensor:  # [..., block, hidden], [..., block, kernel, hidden]
    delayed = [pad(x, (0, 0, lag, 0))[..., : x.shape[-2], :] for lag in range(kernel.shape[-2])]
    return (torch.stack(delayed, dim=-2) * kernel).sum(dim=-2)


class Selector(nn.Module):
    def __init__(self, hidden_size: int, vocab_size: int, rank: int, top_k: int) -> None:
        super().__init__()
        self.top_k = top_k
        self.predecessor_codebook = nn.Parameter(torch.zeros(vocab_size, rank))
        self.successor_codebook = nn.Parameter(torch.zeros(vocab_size, rank))
        self.hidden_projection = nn.Linear(hidden_size, rank, bias=False)

    def forward(self, anchor: Tensor, states: Tensor, logits: Tensor, token_ids: Tensor | None) -> Tensor:
        """Choose drafts from left to right: at each position, the top candidate that best follows the token before."""
        top = logits.topk(min(self.top_k, logits.shape[-1]))
        candidates = top.indices if token_ids is None else token_ids[top.indices]
        path = [anchor]
        for scores, tokens, gate in zip(top.values, candidates, self.hidden_projection(states), strict=True):
            affinity = self.successor_codebook[tokens] @ (self.predecessor_codebook[path[-1]][0] * gate)
            path.append(tokens[(scores + affinity).argmax(dim=0, keepdim=True)])
        return torch.cat(path[1:])
