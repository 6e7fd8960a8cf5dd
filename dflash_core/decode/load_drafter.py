"""From a drafter's files to a module on a device."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.checkpoint.values import as_float32, non_finite_weights, stored_pieces
from dflash_core.decode.drafters.chained import ChainedProposer
from dflash_core.decode.drafters.mtp import MtpDrafter, with_experts_stacked
from dflash_core.decode.drafters.ngram import NgramLookup
from dflash_core.decode.drafters.proposer import Proposer
from dflash_core.decode.drafters.registry import FORWARD_PASSES
from dflash_core.decode.packed import fast_linear, pack_linears
from dflash_core.decode.speculation import DraftSource
from dflash_core.families.common.drafter import DrafterFiles
from dflash_core.families.common.row_order import pytorch_pieces
from dflash_core.families.common.spec import Spec
from dflash_core.families.common.token_map import gguf_offsets
from dflash_core.families.mtp.head import mtp_tensors
from dflash_core.workload.contender import Contender

TORCH_TYPES = {
    "BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32, "F64": torch.float64, "BOOL": torch.bool,
    "I64": torch.int64, "I32": torch.int32, "I16": torch.int16, "I8": torch.int8, "U8": torch.uint8,
}  # fmt: skip


def read_weights(files: DrafterFiles, like: Tensor, progress: Progress) -> dict[str, Tensor]:
    """Every tensor under its plain name, on the device of `like` and, if it is a float, in its dtype."""
    checkpoint, folder = files.checkpoint, files.checkpoint.fetch(progress)
    stored = (
        _gguf_tensors(files, folder) if checkpoint.is_gguf else _safetensors(checkpoint, folder, checkpoint.tensors)
    )
    return {files.family.plain_name(name): _placed(tensor, like) for name, tensor in _finite(checkpoint, stored)}


def _placed(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)


def _safetensors(checkpoint: Checkpoint, folder: Path, tensors: Iterable[TensorInfo]) -> Iterator[tuple[str, Tensor]]:
    """Copies, not a memory map: a trainer that rewrites a mapped file kills the process that reads it."""
    for tensor in tensors:
        data, done = np.empty(tensor.size_bytes, np.uint8), 0
        for piece in stored_pieces(checkpoint, folder, tensor):
            data[done : (done := done + len(piece))] = np.frombuffer(piece, np.uint8)
        yield tensor.name, torch.from_numpy(data).view(TORCH_TYPES[tensor.dtype]).view(tensor.shape)


def _finite(checkpoint: Checkpoint, tensors: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    for name, tensor in tensors:
        if tensor.is_floating_point() and tensor.numel() and not torch.stack(tensor.aminmax()).isfinite().all():
            raise non_finite_weights(checkpoint, name)
        yield name, tensor


def _gguf_tensors(files: DrafterFiles, folder: Path) -> Iterator[tuple[str, Tensor]]:
    """Quantised tensors are unpacked, so they keep the error that quantising gave them."""
    for tensor in files.checkpoint.tensors:
        if tensor.name == "d2t":
            yield tensor.name, torch.tensor(gguf_offsets(files.checkpoint))
        else:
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
    if not contender.method.is_in_target:
        return Loaded(NgramLookup())
    target, tensors = contender.target, mtp_tensors(contender.target)
    read = _safetensors(target.checkpoint, target.checkpoint.fetch(progress), tensors.values())
    stored = dict(_finite(target.checkpoint, read))
    weights = {name: _placed(stored[tensor.name], embedding) for name, tensor in tensors.items()}
    with torch.device("meta"):
        proposer = ChainedProposer(MtpDrafter(target), embedding, head)
    return Loaded(_filled(proposer, with_experts_stacked(weights, target.num_experts or 0), pack=True))
