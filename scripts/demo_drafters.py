"""One small, untrained drafter of each family for the demo target. No taps are the ones that a guess gives."""

from typing import Any

import torch
from torch import Tensor, nn

from dflash_core.decode.drafters.dflash import Drafter
from dflash_core.decode.drafters.dspark import DSparkDrafter
from dflash_core.decode.drafters.eagle3 import Eagle3Drafter
from dflash_core.families.base.spec import Spec
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.families.dspark.layout import DSparkSpec
from dflash_core.families.eagle3.layout import Eagle3Spec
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
SPECS: dict[str, Spec] = {
    "dflash": DrafterSpec(**SHARED, **BLOCK, intermediate_size=896, target_layer_ids=(6, 15, 22, 28), block_size=8),
    "dspark": DSparkSpec(
        **SHARED,
        **BLOCK,
        intermediate_size=512,
        target_layer_ids=(15, 22, 28),
        block_size=7,
        sample_from_anchor=True,
        vocab_size=49152,
        markov_rank=16,
        confidence_head_with_markov=True,
    ),
    "eagle3": Eagle3Spec(**SHARED, intermediate_size=1024, target_layer_ids=(6, 22, 28)),
}
EAGLE3_HEAD_ROWS = 2560


def first_weights(spec: Spec, head: Tensor, tokens: Tensor) -> dict[str, Tensor]:
    """EAGLE-3 starts from the rows of the target's `head` for the commonest of the training texts' `tokens`."""
    if isinstance(spec, DSparkSpec):
        weights = DSparkDrafter(spec, has_confidence_head=True).state_dict()
        nn.init.zeros_(weights["markov_head.markov_w2.weight"])
        return weights
    if isinstance(spec, DrafterSpec):
        return Drafter(spec).state_dict()
    assert isinstance(spec, Eagle3Spec)
    ids = tokens.bincount().topk(EAGLE3_HEAD_ROWS).indices.sort().values
    return Eagle3Drafter(spec).state_dict() | {
        "lm_head.weight": head[ids],
        "d2t": ids - torch.arange(len(ids)),
        "t2d": torch.isin(torch.arange(len(head)), ids),
    }
