"""Where a target's files hold the embedding and the head that a drafter borrows, and how those are packed."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from dflash_core.checkpoint.table import layer_of, part_of
from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.errors import InputError
from dflash_core.formatting import join_truncated
from dflash_core.parsing.dotted import find
from dflash_core.target.quantisation import quantisation_of
from dflash_core.target.target import Target

FLOATS = ("BF16", "F16", "F32")
# They are for the activations, or repeat a size.
_UNUSED = ("input_scale", "input_global_scale", "input_zero_point", "weight_shape")


class Packing(Enum):
    PLAIN = auto()
    BYTES = auto()
    """FP8 or INT8, times a scale for the tensor, each row or each block."""
    NVFP4 = auto()
    COMPRESSED_TENSORS = auto()
    """Its packed integers."""
    GPTQ = auto()
    AWQ = auto()


@dataclass(frozen=True)
class StoredMatrix:
    """One of [rows, columns], whatever shape its tensors have."""

    rows: int
    columns: int
    tensors: dict[str, TensorInfo]
    """By the last part of their names."""
    packing: Packing = Packing.PLAIN
    rows_a_scale: int = 1
    columns_a_scale: int = 1


def borrowed_matrices(target: Target) -> dict[str, StoredMatrix]:
    """The `embedding`, and the `head` unless that is tied to it. Raises InputError unless both can be read rightly."""
    embedding, head = (
        _found(target, "embeddings"),
        None if target.tie_word_embeddings else _found(target, "output head"),
    )
    if embedding is None or (head is None and target.tie_word_embeddings is False):
        missing = "head" if embedding else "embedding"
        raise InputError(f"A drafter borrows the target's {missing}, and none was found in {target.checkpoint.name}.")
    return {"embedding": embedding} | ({"head": head} if head else {})


def _found(target: Target, part: str) -> StoredMatrix | None:
    checkpoint = target.checkpoint
    weights = [
        each
        for each in checkpoint.weights
        if each.name.endswith(".weight")
        and part_of(each.name) == part
        and layer_of(each.name) is None
        and (each.shape is None or (each.shape[1:] == (target.hidden_size,) and each.shape[0] >= target.vocab_size))
    ]
    if not weights:
        return None
    module, shape = weights[0].name.removesuffix("weight"), weights[0].shape
    stored = {each.name.removeprefix(module): each for each in checkpoint.tensors if each.name.startswith(module)}
    tensors = {leaf: tensor for leaf, tensor in stored.items() if leaf not in _UNUSED}
    matrix = _described(target, StoredMatrix(shape[0], shape[1], tensors)) if shape and len(weights) == 1 else None
    if matrix is None:
        parts = join_truncated([f"{leaf} in {tensor.dtype}" for leaf, tensor in stored.items()], 5)
        raise InputError(
            f"A drafter borrows {module.rstrip('.')} of {checkpoint.name}, which is stored in a way that cannot be "
            f"unpacked here ({parts}). Use a target that keeps it in 16 bits."
        )
    return matrix


def _described(target: Target, matrix: StoredMatrix) -> StoredMatrix | None:
    """None for any packing that is not known in full. A tensor that was overlooked would change every value."""
    types = {leaf: tensor.dtype for leaf, tensor in matrix.tensors.items()}
    names, method, settings = set(types), quantisation_of(target), target.quantization
    if names == {"weight"} and types["weight"] in FLOATS:
        return matrix
    if names in ({"weight", "weight_scale"}, {"weight", "weight_scale_inv"}) and types["weight"] in ("F8_E4M3", "I8"):
        (scale,) = names - {"weight"}
        return _scaled(target, matrix, Packing.BYTES, scale) if types[scale] in FLOATS else None
    if names in (
        {"weight", "weight_scale", "weight_scale_2"},
        {"weight_packed", "weight_scale", "weight_global_scale"},
    ):
        is_nvfp4 = {"U8", "F8_E4M3", "F32"} == set(types.values())
        return _scaled(target, matrix, Packing.NVFP4, "weight_scale") if is_nvfp4 else None
    if names - {"weight_zero_point", "weight_g_idx"} == {"weight_packed", "weight_scale"}:
        is_known = types["weight_packed"] == types.get("weight_zero_point", "I32") == "I32"
        is_known &= types["weight_scale"] in FLOATS and _has_4_or_8_bits(matrix, "weight_packed")
        return _scaled(target, matrix, Packing.COMPRESSED_TENSORS, "weight_scale") if is_known else None
    if names - {"g_idx"} == {"qweight", "qzeros", "scales"} and _has_4_or_8_bits(matrix, "qweight"):
        groups = matrix.tensors["scales"].shape[0]
        is_gptq = method == "gptq" and settings.get("sym", True)  # vLLM loads no other.
        is_awq = method == "awq" and str(settings.get("version", "gemm")).lower() == "gemm"
        if (is_gptq or is_awq) and matrix.columns % groups == 0:
            packing = Packing.GPTQ if is_gptq else Packing.AWQ
            return replace(matrix, packing=packing, columns_a_scale=matrix.columns // groups)
    return None


def _has_4_or_8_bits(matrix: StoredMatrix, leaf: str) -> bool:
    return 8 * matrix.tensors[leaf].size_bytes / (matrix.rows * matrix.columns) in (4, 8)


def _scaled(target: Target, matrix: StoredMatrix, packing: Packing, leaf: str) -> StoredMatrix | None:
    """A block's height is not shown by the shapes, since the last block may be cut short."""
    scale_rows, scale_columns = (*matrix.tensors[leaf].shape, 1, 1)[:2]
    groups = target.quantization.get("config_groups")
    blocks = [find(each, "weights.block_structure") for each in groups.values()] if isinstance(groups, dict) else []
    width = matrix.columns // scale_columns if scale_columns and matrix.columns % scale_columns == 0 else None
    stated = [each for each in (target.quantization.get("weight_block_size"), *blocks) if isinstance(each, list)]
    for block in (*stated, [1, width], [matrix.rows, width]):
        if len(block) == 2 and all(type(side) is int and side > 0 for side in block):
            rows, columns = block
            if (-(-matrix.rows // rows), -(-matrix.columns // columns)) == (scale_rows, scale_columns):
                return replace(matrix, packing=packing, rows_a_scale=rows, columns_a_scale=columns)
    return None
