"""A target's embedding and head from its files alone, unpacked where they are quantised."""

import torch
from torch import Tensor

from dflash_core.checkpoint.files import Progress
from dflash_core.decode.stored_tensors import stored_tensors
from dflash_core.errors import InputError
from dflash_core.target.borrowed import Packing, StoredMatrix, borrowed_matrices
from dflash_core.target.target import Target

ROWS_AT_ONCE = 4096
"""A multiple of the values that one word packs."""
FP4_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6)


def read_borrowed(target: Target, dtype: torch.dtype, progress: Progress) -> dict[str, Tensor]:
    """The `embedding`, and the `head` unless that is tied to it. Each is [vocabulary, hidden]."""
    checkpoint, found = target.checkpoint, {}
    folder = checkpoint.fetch(progress)
    for name, matrix in borrowed_matrices(target).items():
        read = (tensor for _, tensor in stored_tensors(checkpoint, folder, matrix.tensors.values()))
        tensors = dict(zip(matrix.tensors, read, strict=True))
        found[name] = torch.empty(target.vocab_size, matrix.columns, dtype=dtype, device="cpu")  # Without any padding.
        for start in range(0, target.vocab_size, ROWS_AT_ONCE):
            progress(f"Reading the target's {name}", start / target.vocab_size)
            piece = found[name][start : start + ROWS_AT_ONCE]
            piece.copy_(_rows(matrix, tensors, start, min(matrix.rows, start + ROWS_AT_ONCE))[: len(piece)])
            if not piece.isfinite().all():
                raise InputError(f"The {name} of {checkpoint.name} has NaN or infinite values.")
    return found


def _rows(matrix: StoredMatrix, tensors: dict[str, Tensor], start: int, end: int) -> Tensor:
    """Those rows' values. Every packing is (stored number - zero point) * scale."""
    if matrix.packing is Packing.PLAIN:
        return tensors["weight"][start:end]
    packed = next(tensors[leaf] for leaf in ("weight", "weight_packed", "qweight") if leaf in tensors)
    bits = 8 * packed.nbytes // (matrix.rows * matrix.columns)
    middle, per_word = 2 ** (bits - 1), 32 // bits
    scale_rows = torch.arange(start, end) // matrix.rows_a_scale
    groups = tensors.get("g_idx", tensors.get("weight_g_idx", torch.arange(matrix.columns) // matrix.columns_a_scale))
    groups, words = groups.long(), slice(start // per_word, -(-end // per_word))
    if "scales" in tensors:  # GPTQ and AWQ store everything transposed.
        scales = tensors["scales"].T
    else:
        scales = tensors.get("weight_scale_inv", tensors.get("weight_scale", packed))
        scales = scales.reshape(-(-matrix.rows // matrix.rows_a_scale), -1)
    match matrix.packing:
        case Packing.BYTES:
            values = packed[start:end].float()
        case Packing.NVFP4:
            values = torch.tensor(FP4_VALUES)[_fields(packed[start:end], bits)]
            # ModelOpt stores a factor for the whole tensor, and compressed-tensors its inverse.
            values *= tensors["weight_scale_2"] if "weight_scale_2" in tensors else 1 / tensors["weight_global_scale"]
        case Packing.COMPRESSED_TENSORS:
            zeros = tensors.get("weight_zero_point")
            points = middle if zeros is None else _fields(zeros[words].T, bits).T[: end - start, groups]
            values = _fields(packed[start:end], bits) - points
        case Packing.GPTQ:
            values = _fields(packed[:, start:end].T, bits) - middle
        case _:
            values = _awq_fields(packed[:, words], bits).T - _awq_fields(tensors["qzeros"][:, words], bits).T[:, groups]
    first = int(scale_rows[0])
    unpacked: Tensor = values * scales[first : int(scale_rows[-1]) + 1].float()[scale_rows - first][:, groups]
    return unpacked


def _fields(words: Tensor, bits: int) -> Tensor:
    """[rows, words] to [rows, values], from each word's lowest bits up."""
    shifts = torch.arange(0, 8 * words.element_size(), bits, dtype=torch.int32)
    return (words.int()[..., None] >> shifts & (1 << bits) - 1).flatten(1)


def _awq_fields(words: Tensor, bits: int) -> Tensor:
    """A word of AWQ's holds its even values first, and then its odd ones."""
    return torch.unflatten(_fields(words, bits), 1, (-1, 2, 16 // bits)).transpose(2, 3).flatten(1)
