"""Training steps for a drafter of any family, on one device. One sequence's states are in memory at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, one_hot

from dflash_core.adapting.losses import LOSSES, Drafted
from dflash_core.adapting.teacher import Teacher
from dflash_core.config.config import Config
from dflash_core.decode.drafters.dspark import DSparkProposer
from dflash_core.decode.load_drafter import build_proposer
from dflash_core.decode.packed import packable
from dflash_core.limits import anchors_for
from dflash_core.replay.trace_file import TracedPrompt

OWN_HEAD = "lm_head.weight"
SEQUENCES_A_STEP = 4
WARM_UP, LAST_SHARE = 0.04, 0.05
"""The learning rate rises over the first share of a run, and then falls to the second share of its peak."""


def usual_learning_rate(hidden_size: int) -> float:
    """AdamW moves every weight about as far, so a wider layer needs less: 7e-4 at a width of 576, 8e-5 at 5,120."""
    return 0.4 / hidden_size


def training_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the device has it natively. float16 would need its gradients scaled."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    return torch.bfloat16 if packable(torch.empty(0, dtype=torch.bfloat16, device="cpu")) else torch.float32


class Trainer:
    """The passes run in `dtype`, and the optimiser keeps each weight in float32."""

    def __init__(
        self,
        config: Config,
        weights: dict[str, Tensor],
        embedding: Tensor,
        head: Tensor,
        teacher: Teacher | None,
        dtype: torch.dtype,
    ) -> None:
        """It takes over `weights`, which are in float32. `embedding` and `head` are the target's.

        Without a `teacher`, a loss that distils takes the target to have been sure of each token.
        """
        self.weights, self.teacher, self.dtype = weights, teacher, dtype
        working = {name: w.to(dtype, copy=True) if w.is_floating_point() else w for name, w in weights.items()}
        target_head = head.to(dtype)
        own_head = working.pop(OWN_HEAD, target_head)
        embedding = target_head if embedding is head else embedding.to(dtype)
        self.proposer = build_proposer(config.spec, working, embedding, partial(linear, weight=own_head), pack=False)
        self.loss = LOSSES[config.family.method](self.proposer.drafter.requires_grad_(True))
        self.trained: dict[str, Tensor] = dict(self.proposer.drafter.named_parameters())
        if self.loss.trains_head and OWN_HEAD in weights:
            self.trained[OWN_HEAD] = own_head.requires_grad_(True)
        if isinstance(self.proposer, DSparkProposer) and (markov := self.proposer.drafter.markov_head):
            self.proposer = replace(self.proposer, bias=partial(linear, weight=markov.markov_w2.weight))
        ids = self.proposer.token_ids
        self.teachers_head = target_head if ids is None or teacher is None else target_head[ids]
        rows = torch.arange(len(own_head), device=head.device)
        self.row_of_token = rows.new_full((max(len(embedding), len(rows)),), -1)
        self.row_of_token[rows if ids is None else ids] = rows
        for name, parameter in self.trained.items():
            weights[name].grad = torch.zeros_like(weights[name])
            parameter.register_post_accumulate_grad_hook(partial(_move_gradient, weights[name]))
        self.masters = [weights[name] for name in self.trained]
        self.optimizer = torch.optim.AdamW(self.masters, betas=(0.9, 0.95), weight_decay=0.01, fused=not head.is_meta)

    def step(self, sequences: Sequence[TracedPrompt], learning_rate: float, progress: float) -> Tensor:
        """Returns the loss. `progress` is how much of the run is done, from 0 to 1."""
        loss = self.add_gradients(sequences, list(map(random_anchors, sequences)))
        nn.utils.clip_grad_norm_(self.masters, 1.0)
        share = min(1.0, 0.1 + progress / WARM_UP, 1 - (1 - LAST_SHARE) * progress)
        self.optimizer.param_groups[0]["lr"] = learning_rate * share
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=False)
        with torch.no_grad():
            for parameter, master in zip(self.trained.values(), self.masters, strict=True):
                parameter.copy_(master)
        return loss

    def add_gradients(self, sequences: Sequence[TracedPrompt], anchors: Sequence[Tensor]) -> Tensor:
        """Of the loss over the drafts after these anchors of each sequence, which it returns."""
        offsets = torch.arange(1, self.loss.drafts + 1, device=anchors[0].device)
        positions = [own[:, None] + offsets for own in anchors]
        labels = [self._labels(each, at) for each, at in zip(sequences, positions, strict=True)]
        weights = self.loss.weights(torch.cat(labels) >= 0).split([len(own) for own in anchors])
        losses = []
        for each, at, own_labels, own_weights in zip(sequences, positions, labels, weights, strict=True):
            loss = (self.loss.of_drafts(self._drafted(each, at, own_labels.clamp(min=0))) * own_weights).sum()
            loss.backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def _labels(self, sequence: TracedPrompt, positions: Tensor) -> Tensor:
        """-1 for a token that is never drafted, and for one that the drafter's head does not have."""
        last = len(sequence.tokens) - 1
        is_outside = (positions <= sequence.prompt_length) | (positions > last)
        return self.row_of_token[sequence.tokens[positions.clamp(max=last)]].masked_fill(is_outside, -1)

    def _drafted(self, sequence: TracedPrompt, positions: Tensor, labels: Tensor) -> Drafted:
        proposer, before = self.proposer, (positions - 1).clamp(max=len(sequence.tokens) - 1)
        mixed = proposer.drafter.mix(sequence.outputs(proposer.taps).to(self.dtype)[None])
        context, previous = proposer.context(mixed, sequence.following[None]), sequence.tokens[before]
        states = proposer.states(previous[None], before[None, :, 0], context, self.loss.drafts)[0]
        logits, probabilities = proposer.logits(states).float(), None
        if self.loss.distils and self.teacher:
            taught = self.teacher.states(sequence, before).to(self.dtype)
            probabilities = linear(taught, self.teachers_head).softmax(-1, dtype=torch.float32)
        elif self.loss.distils:
            probabilities = one_hot(labels, logits.shape[-1]).float()
        return Drafted(states, logits, previous, labels, probabilities)


def _move_gradient(master: Tensor, parameter: Tensor) -> None:
    assert master.grad is not None and parameter.grad is not None
    master.grad += parameter.grad
    parameter.grad = None


def has_drafts_to_learn(sequence: TracedPrompt) -> bool:
    return len(sequence.tokens) - sequence.prompt_length > 1


def random_anchors(sequence: TracedPrompt) -> Tensor:
    """Positions of the answer that another token follows."""
    count = len(sequence.tokens) - 1 - sequence.prompt_length
    return (sequence.prompt_length + torch.randperm(count, device="cpu")[: anchors_for(count)]).to(sequence.device)
