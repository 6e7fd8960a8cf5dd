"""A GGUF drafter's weights as one safetensors file."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.checkpoint.values import converted
from dflash_core.errors import InputError
from dflash_core.export.layouts import SOURCE_DTYPES
from dflash_core.export.merged_weights import write_tensors
from dflash_core.families.gguf.rope_factors import ROPE_FACTORS
from dflash_core.families.gguf.row_order import pytorch_pieces
from dflash_core.families.gguf.token_map import gguf_offsets, ids_of_offsets
from dflash_core.pair.pair import Pair
from dflash_core.parsing.jsonfile import read_json


def write_from_gguf(pair: Pair, source: Path, path: Path, rename: Callable[[str], str], progress: Progress) -> None:
    """Quantised tensors become BF16. Those that an export of ours widened to F32 get their own dtype back."""
    checkpoint, vocab_size = pair.drafter.checkpoint, pair.target.vocab_size
    earlier = _source_dtypes(checkpoint)

    def dtype_of(tensor: TensorInfo) -> str:
        before = earlier.get(tensor.usual_name)
        if tensor.dtype == "F32" and before in ("BF16", "F16"):
            return str(before)
        return "BF16" if tensor.block_bits else tensor.dtype

    def pieces(tensor: TensorInfo) -> Iterator[bytes]:
        return (converted(piece, tensor, dtype_of(tensor)) for piece in pytorch_pieces(pair.drafter, source, tensor))

    contents = {
        TensorInfo(rename(tensor.usual_name), dtype_of(tensor), tensor.shape): pieces(tensor)
        for tensor in checkpoint.tensors
        if tensor.name not in ("d2t", ROPE_FACTORS)
    }
    if offsets := gguf_offsets(checkpoint):
        contents[TensorInfo("d2t", "I64", (len(offsets),))] = iter([np.array(offsets, "<i8").tobytes()])
        if "t2d" in earlier or not earlier:  # GGUF has none, and speculators needs one.
            is_drafted = np.isin(np.arange(vocab_size), ids_of_offsets(offsets))
            contents[TensorInfo("t2d", "BOOL", (vocab_size,))] = iter([is_drafted.tobytes()])
    write_tensors(path, contents, progress)


def _source_dtypes(checkpoint: Checkpoint) -> dict[str, Any]:
    with suppress(InputError):
        return read_json(str(checkpoint.gguf_value(SOURCE_DTYPES) or "{}"), SOURCE_DTYPES).content
    return {}
