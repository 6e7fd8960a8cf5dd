"""From a drafter's files to a module on a device."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.stamps import weight_stamps
from dflash_core.checkpoint.values import as_float32, reject_non_finite
from dflash_core.decode.drafters.chained import ChainedProposer
from dflash_core.decode.drafters.mtp import MtpDrafter, with_experts_stacked
from dflash_core.decode.drafters.ngram import NgramLookup
from dflash_core.decode.drafters.proposer import Proposer
from dflash_core.decode.drafters.registry import FORWARD_PASSES
from dflash_core.decode.packed import fast_linear, pack_linears
from dflash_core.decode.speculation import DraftSource
from dflash_core.decode.stored_tensors import stored_tensors
from dflash_core.families.base.family import Drafter
from dflash_core.families.base.spec import Spec
from dflash_core.families.gguf.rope_factors import ROPE_FACTORS
from dflash_core.families.gguf.row_order import pytorch_pieces
from dflash_core.families.gguf.token_map import gguf_offsets
from dflash_core.families.mtp.head import FINAL_NORM, final_norm
from dflash_core.runs.contender import Contender


def read_weights(files: Drafter, like: Tensor, progress: Progress) -> dict[str, Tensor]:
    """Every tensor under its plain name, on the device of `like` and, if it is a float, in its dtype."""
    checkpoint, folder = files.checkpoint, files.checkpoint.fetch(progress)
    stored = (
        _gguf_tensors(files, folder) if checkpoint.is_gguf else stored_tensors(checkpoint, folder, checkpoint.tensors)
    )
    return {files.family.plain_name(name): _placed(tensor, like) for name, tensor in _finite(checkpoint, stored)}


def _placed(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)


def _finite(checkpoint: Checkpoint, tensors: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    stamps = weight_stamps([checkpoint])
    for name, tensor in tensors:
        if tensor.is_floating_point() and tensor.numel() and not torch.stack(tensor.aminmax()).isfinite().all():
            reject_non_finite(checkpoint, name, stamps)
        yield name, tensor


def _gguf_tensors(files: Drafter, folder: Path) -> Iterator[tuple[str, Tensor]]:
    """Quantised tensors are unpacked, so they keep the error that quantising gave them."""
    for tensor in files.checkpoint.tensors:
        if tensor.name == "d2t":
            yield tensor.name, torch.tensor(gguf_offsets(files.checkpoint))
        elif tensor.name != ROPE_FACTORS:  # The config says the same.
            pieces = [as_float32(piece, tensor) for piece in pytorch_pieces(files, folder, tensor)]
            yield tensor.usual_name, torch.from_numpy(np.concatenate(pieces)).view(tensor.shape)


def build_proposer(
    spec: Spec, weights: dict[str, Tensor], embedding: Tensor, head: Callable[[Tensor], Tensor], pack: bool = True
) -> Proposer:
    """`embedding` and `head` are the target's; a drafter that has its own uses those."""
    weights = dict(weights)
    embedding = weights.pop("embed_tokens.weight", embedding)
    if (own_head := weights.pop("lm_head.weight", None)) is not None:
        head = fast_linear(own_head)
    offsets = weights.pop("d2t", None)
    weights.pop("t2d", None)
    token_ids = None if offsets is None else torch.arange(len(offsets), device=offsets.device) + offsets
    with torch.device("meta"):
        proposer = FORWARD_PASSES[type(spec)](spec, weights, (embedding, head, token_ids))
    return _filled(proposer, weights, pack)


def _filled(proposer: Proposer, weights: dict[str, Tensor], pack: bool) -> Proposer:
    proposer.drafter.load_state_dict(weights, assign=True)
    proposer.drafter.eval().requires_grad_(False)
    if pack:
        pack_linears(proposer.drafter)
    return proposer


class Loaded(NamedTuple):
    source: DraftSource
    own_head: Tensor | None = None
    """The plain weight of a head that is not the target's."""


def load_source(
    contender: Contender, embedding: Tensor, head: Callable[[Tensor], Tensor], progress: Progress
) -> Loaded:
    if contender.drafter:
        pair, config = contender.drafter
        weights = read_weights(pair.drafter, embedding, progress)
        return Loaded(build_proposer(config.spec, weights, embedding, head), weights.get("lm_head.weight"))
    if contender.head is None:
        return Loaded(NgramLookup())
    target, weights = contender.target, {}
    sources = {contender.head.checkpoint: contender.head.tensors}
    sources[target.checkpoint] = sources.get(target.checkpoint, {}) | {FINAL_NORM: final_norm(target)}
    for files, tensors in sources.items():
        stored = dict(_finite(files, stored_tensors(files, files.fetch(progress), tensors.values())))
        weights |= {name: _placed(stored[tensor.name], embedding) for name, tensor in tensors.items()}
    with torch.device("meta"):
        proposer = ChainedProposer(MtpDrafter(target), embedding, head)
    return Loaded(_filled(proposer, with_experts_stacked(weights, target.num_experts or 0), pack=True))
