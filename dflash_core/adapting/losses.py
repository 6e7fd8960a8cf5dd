"""Each family's loss, as its authors train it. Tests hold the values and the gradients against real trainers'."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, kl_div

from dflash_core.decode.drafters.dspark import DSparkDrafter
from dflash_core.decode.drafters.layers import Network
from dflash_core.limits import UNROLLED_DRAFTS

DECAY_BY_BLOCK = {8: 4, 10: 5, 16: 7}
"""Over so many positions a draft's weight falls to 1/e, in the DFlash paper's runs with these block sizes."""


class Drafted(NamedTuple):
    """The drafts after some anchors of one answer. Each tensor starts with [anchors, drafts]."""

    states: Tensor
    logits: Tensor
    previous: Tensor
    """The true token before each draft."""
    labels: Tensor
    """The row of the head that the target chose."""
    teacher: Tensor | None
    """The target's own probability of each row, for a loss that `distils`."""


class Loss(ABC):
    name: str
    distils: bool
    trains_head = False
    """Whether a head of the drafter's own is trained too."""

    def __init__(self, drafter: Network) -> None:
        self.drafter, self.drafts = drafter, drafter.spec.drafts

    @abstractmethod
    def weights(self, is_counted: Tensor) -> Tensor:
        """For all of a step's drafts, [anchors, drafts]. The step's loss is the sum of these times `of_drafts`."""

    @abstractmethod
    def of_drafts(self, drafted: Drafted) -> Tensor: ...


class DFlashLoss(Loss):
    name, distils = "cross-entropy, weighted towards a block's first drafts", False

    def weights(self, is_counted: Tensor) -> Tensor:
        decay = float(np.interp(self.drafts + 1, list(DECAY_BY_BLOCK), list(DECAY_BY_BLOCK.values())))
        weights = is_counted * torch.exp(-torch.arange(self.drafts, device=is_counted.device) / decay)
        return weights / weights.sum().clamp(min=1e-9)

    def of_drafts(self, drafted: Drafted) -> Tensor:
        logits, labels = drafted.logits.flatten(0, 1), drafted.labels.flatten()
        return cross_entropy(logits, labels, reduction="none").view_as(drafted.labels)


class DSparkLoss(DFlashLoss):
    """The confidence head learns each draft's chance of being accepted, which is 1 less half the L1 distance."""

    name, distils = "0.1 cross-entropy, 0.9 L1 distance to the target's probabilities, and the confidence head's", True
    drafter: DSparkDrafter

    def of_drafts(self, drafted: Drafted) -> Tensor:
        assert drafted.teacher is not None
        distance = (drafted.logits.softmax(-1) - drafted.teacher).abs().sum(-1)
        loss = 0.1 * super().of_drafts(drafted) + 0.9 * distance
        if not self.drafter.confidence_head:
            return loss
        rated = self.drafter.confidence_logits(drafted.states[..., : self.drafter.spec.hidden_size], drafted.previous)
        return loss + binary_cross_entropy_with_logits(rated, (1 - distance.detach() / 2).clamp(0, 1), reduction="none")


class Eagle3Loss(Loss):
    """The drafter runs on its own states, as it will when it drafts: its authors' training-time test."""

    name, distils, trains_head = "KL divergence from the target's probabilities, along chains of drafts", True, True
    DECAY = 0.8

    def __init__(self, drafter: Network) -> None:
        self.drafter, self.drafts = drafter, UNROLLED_DRAFTS

    def weights(self, is_counted: Tensor) -> Tensor:
        decay = self.DECAY ** torch.arange(self.drafts, device=is_counted.device)
        return is_counted * decay / is_counted.sum(0).clamp(min=1)

    def of_drafts(self, drafted: Drafted) -> Tensor:
        assert drafted.teacher is not None
        return kl_div(drafted.logits.log_softmax(-1), drafted.teacher, reduction="none").sum(-1)


LOSSES: dict[str, type[Loss]] = {"dflash": DFlashLoss, "dspark": DSparkLoss, "eagle3": Eagle3Loss}
"""By the family's method."""
