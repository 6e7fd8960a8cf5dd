"""The one list of forward passes, by the type of a family's spec. Each is built empty, for its weights to be put in."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from dflash_core.decode.drafters.chained import ChainedProposer
from dflash_core.decode.drafters.dflash import BlockProposer, Drafter
from dflash_core.decode.drafters.dspark import DSparkDrafter, DSparkProposer
from dflash_core.decode.drafters.eagle3 import Eagle3Drafter
from dflash_core.decode.drafters.proposer import Proposer
from dflash_core.decode.packed import fast_linear
from dflash_core.families.base.spec import Spec
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.families.dspark.layout import DSparkSpec
from dflash_core.families.eagle3.layout import Eagle3Spec

Weights = dict[str, Tensor]
Vocabulary = tuple[Tensor, Callable[[Tensor], Tensor], Tensor | None]
"""A proposer's embedding, head and token ids."""


def _dflash(spec: DrafterSpec, weights: Weights, vocabulary: Vocabulary) -> Proposer:
    return BlockProposer(Drafter(spec), *vocabulary)


def _dspark(spec: DSparkSpec, weights: Weights, vocabulary: Vocabulary) -> Proposer:
    drafter, bias = (
        DSparkDrafter(spec, "confidence_head.proj.weight" in weights),
        weights.get("markov_head.markov_w2.weight"),
    )
    return DSparkProposer(drafter, *vocabulary, bias=None if bias is None else fast_linear(bias))


def _eagle3(spec: Eagle3Spec, weights: Weights, vocabulary: Vocabulary) -> Proposer:
    return ChainedProposer(Eagle3Drafter(spec, "layers.0.self_attn.q_norm.weight" in weights), *vocabulary)


FORWARD_PASSES: dict[type[Spec], Callable[[Any, Weights, Vocabulary], Proposer]] = {
    DrafterSpec: _dflash,
    DSparkSpec: _dspark,
    Eagle3Spec: _eagle3,
}
