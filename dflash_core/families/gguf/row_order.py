"""A drafter's tensors in PyTorch's order of rows or in llama.cpp's, which differ for some families' q and k."""

from collections.abc import Iterator
from math import prod
from pathlib import Path

import numpy as np

from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.checkpoint.values import stored_pieces
from dflash_core.errors import InputError
from dflash_core.families.base.family import Drafter


def pytorch_pieces(drafter: Drafter, folder: Path, tensor: TensorInfo) -> Iterator[bytes]:
    """The tensor's bytes, with each head's rows in two halves."""
    checkpoint, layout = drafter.checkpoint, drafter.family.gguf
    pieces = stored_pieces(checkpoint, folder, tensor)
    if not checkpoint.is_gguf or not layout.pairs_neighbours(tensor.usual_name):
        return pieces
    head_dim = layout.fields_in(layout.own_metadata(checkpoint))["head_dim"] or 0
    return _regrouped(pieces, tensor, (head_dim // 2, 2))


def llama_cpp_pieces(drafter: Drafter, folder: Path, tensor: TensorInfo, head_dim: int) -> Iterator[bytes]:
    """The tensor's bytes, as a GGUF with heads of `head_dim` keeps them."""
    pieces, family = pytorch_pieces(drafter, folder, tensor), drafter.family
    is_reordered = family.gguf.pairs_neighbours(family.plain_name(tensor.usual_name))
    return _regrouped(pieces, tensor, (2, head_dim // 2)) if is_reordered else pieces


def _regrouped(pieces: Iterator[bytes], tensor: TensorInfo, head: tuple[int, int]) -> Iterator[bytes]:
    """Takes each head's rows as a grid of shape `head`, and transposes it. A row's bytes stay together."""
    if not prod(head) or tensor.shape[0] % prod(head):
        raise InputError(f"{tensor.name} has {tensor.shape[0]} rows, which are not whole heads of {prod(head)}.")
    rows = np.frombuffer(b"".join(pieces), np.uint8).reshape(tensor.shape[0] // prod(head), *head, -1)
    yield rows.swapaxes(1, 2).tobytes()
