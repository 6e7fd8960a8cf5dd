"""One small drafter of each family for the demo target, as it is trained. No taps are the ones that a guess gives."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy, linear

from dflash_core.decode.drafters.chained import ChainedProposer
from dflash_core.decode.drafters.dflash import BlockProposer, Drafter
from dflash_core.decode.drafters.dspark import DSparkDrafter, DSparkProposer
from dflash_core.decode.drafters.eagle3 import Eagle3Drafter
from dflash_core.decode.drafters.layers import Network
from dflash_core.decode.drafters.proposer import Proposer
from dflash_core.families.common.spec import Spec
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.families.dspark.layout import DSparkSpec
from dflash_core.families.eagle3.layout import Eagle3Spec
from dflash_core.families.eagle3.tensors import LAYER, MIDLAYER
from dflash_core.target.layer_types import FULL

SHARED: dict[str, Any] = {
    "hidden_size": 576,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100_000,
    "max_position_embeddings": 8192,
}
BLOCK: dict[str, Any] = {"layer_types": (FULL, FULL), "mask_token_id": 16}  # <empty_output>, which chat never uses.
RANDOM_NEGATIVES = 512


class Learner(nn.Module):
    """`embedding` is the target's, which is also its head. `tokens` are all that the training texts hold."""

    spec: Spec
    drafts: int
    """How many drafts after each anchor are trained."""
    drafter: Network

    def __init__(self, embedding: Tensor, tokens: Tensor) -> None:
        super().__init__()
        self.embedding, self.seen = embedding, tokens.unique()

    def proposer(self) -> Proposer:
        """For one training step. Its `token_ids` are sorted."""
        raise NotImplementedError

    def some_rows(self) -> tuple[Callable[[Tensor], Tensor], Tensor]:
        """The whole vocabulary would cost ten times as much; a few unseen tokens a step keep those logits low."""
        ids = torch.cat([self.seen, torch.randint(len(self.embedding), (RANDOM_NEGATIVES,))]).unique()
        return partial(linear, weight=self.embedding[ids]), ids

    def extra_loss(self, states: Tensor, previous: Tensor, is_right: Tensor) -> Tensor | float:
        return 0.0

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor.bfloat16() for name, tensor in self.drafter.state_dict().items()}


class DFlashLearner(Learner):
    spec: DrafterSpec = DrafterSpec(
        **SHARED, **BLOCK, intermediate_size=896, target_layer_ids=(6, 15, 22, 28), block_size=8
    )
    drafts = 7
    drafter: Drafter

    def __init__(self, embedding: Tensor, tokens: Tensor) -> None:
        super().__init__(embedding, tokens)
        self.drafter = Drafter(self.spec)

    def proposer(self) -> Proposer:
        return BlockProposer(self.drafter, self.embedding, *self.some_rows())


class DSparkLearner(Learner):
    spec: DSparkSpec = DSparkSpec(
        **SHARED,
        **BLOCK,
        intermediate_size=512,
        target_layer_ids=(15, 22, 28),
        block_size=7,
        sample_from_anchor=True,
        vocab_size=49152,
        markov_rank=16,
        confidence_head_with_markov=True,
    )
    drafts = 7
    drafter: DSparkDrafter

    def __init__(self, embedding: Tensor, tokens: Tensor) -> None:
        super().__init__(embedding, tokens)
        self.drafter = DSparkDrafter(self.spec, has_confidence_head=True)
        nn.init.zeros_(self.bias)

    @property
    def bias(self) -> Tensor:
        return self.drafter.get_parameter("markov_head.markov_w2.weight")

    def proposer(self) -> Proposer:
        head, ids = self.some_rows()
        return DSparkProposer(self.drafter, self.embedding, head, ids, partial(linear, weight=self.bias[ids]))

    def extra_loss(self, states: Tensor, previous: Tensor, is_right: Tensor) -> Tensor:
        """The confidence head learns whether each draft is right."""
        confidence = self.drafter.confidence(states[..., : self.spec.hidden_size].detach(), previous)
        return binary_cross_entropy(confidence, is_right.float(), reduction="none")


class Eagle3Learner(Learner):
    spec: Eagle3Spec = Eagle3Spec(**SHARED, intermediate_size=1024, target_layer_ids=(6, 22, 28))
    drafts = 4
    drafter: Eagle3Drafter
    HEAD_ROWS = 2560

    def __init__(self, embedding: Tensor, tokens: Tensor) -> None:
        super().__init__(embedding, tokens)
        self.drafter = Eagle3Drafter(self.spec)
        self.ids = tokens.bincount().topk(self.HEAD_ROWS).indices.sort().values
        self.head = nn.Parameter(embedding[self.ids])

    def proposer(self) -> Proposer:
        return ChainedProposer(self.drafter, self.embedding, partial(linear, weight=self.head), self.ids)

    def tensors(self) -> dict[str, Tensor]:
        """Under SpecForge's names."""
        return {name.replace(LAYER, MIDLAYER): tensor for name, tensor in super().tensors().items()} | {
            "lm_head.weight": self.head.detach().bfloat16(),
            "d2t": self.ids - torch.arange(len(self.ids)),
            "t2d": torch.isin(torch.arange(len(self.embedding)), self.ids),
        }


LEARNERS: dict[str, type[Learner]] = {"dflash": DFlashLearner, "dspark": DSparkLearner, "eagle3": Eagle3Learner}
