"""From a drafter's files to a module on a device."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.values import as_float32, stored_pieces
from dflash_core.decode.drafter import Drafter
from dflash_core.decode.packed import fast_linear, pack_linears
from dflash_core.decode.proposer import Proposer
from dflash_core.families.common.drafter import DrafterFiles
from dflash_core.families.common.token_map import gguf_offsets
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.families.tensor_names import plain_name


def read_weights(files: DrafterFiles, like: Tensor, progress: Progress) -> dict[str, Tensor]:
    """Every tensor under its plain name, on the device of `like` and, if it is a float, in its dtype."""
    read = _gguf_tensors if files.checkpoint.is_gguf else _safetensors
    return {
        name: tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)
        for name, tensor in read(files.checkpoint, files.checkpoint.fetch(progress))
    }


def _safetensors(checkpoint: Checkpoint, folder: Path) -> Iterator[tuple[str, Tensor]]:
    for name in checkpoint.weight_files:
        with safe_open(folder / name, "pt") as file:
            yield from ((plain_name(key), file.get_tensor(key)) for key in file.keys())  # noqa: SIM118


def _gguf_tensors(checkpoint: Checkpoint, folder: Path) -> Iterator[tuple[str, Tensor]]:
    """Quantised tensors are unpacked, so they keep the error that quantising gave them."""
    for tensor in checkpoint.tensors:
        if tensor.name == "d2t":
            yield tensor.name, torch.tensor(gguf_offsets(checkpoint))
        else:
            pieces = [as_float32(piece, tensor) for piece in stored_pieces(checkpoint, folder, tensor)]
            yield tensor.usual_name, torch.from_numpy(np.concatenate(pieces)).view(tensor.shape)


def build_proposer(
    spec: DrafterSpec,
    weights: dict[str, Tensor],
    embedding: Tensor,
    head: Callable[[Tensor], Tensor],
    pack: bool = True,
) -> Proposer:
    """`embedding` and `head` are the target's; a drafter that has its own uses those."""
    weights = dict(weights)
    embedding = weights.pop("embed_tokens.weight", embedding)
    if (own_head := weights.pop("lm_head.weight", None)) is not None:
        head = fast_linear(own_head)
    offsets = weights.pop("d2t", None)
    weights.pop("t2d", None)
    with torch.device("meta"):
        drafter = Drafter(spec)
    drafter.load_state_dict(weights, assign=True)
    drafter.eval().requires_grad_(False)
    if pack:
        pack_linears(drafter)
    token_ids = None if offsets is None else torch.arange(len(offsets), device=offsets.device) + offsets
    return Proposer(drafter, embedding, head, token_ids)
