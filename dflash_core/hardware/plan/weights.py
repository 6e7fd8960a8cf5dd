"""The memory that a model's weights take once loaded, from its headers or else from its config."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from dflash_core.checkpoint.table import layer_of, part_of
from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.parsing.dotted import find
from dflash_core.parsing.values import size
from dflash_core.target.layer_types import FULL, LINEAR
from dflash_core.target.target import Target

CAST_ON_LOAD = ("F64", "F32", "F16", "BF16")
GATED_ATTENTION = ("qwen3_5_text", "qwen3_5_moe_text", "qwen3_next")
COUNTED_FROM_CONFIG = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", *GATED_ATTENTION)


@dataclass(frozen=True)
class TargetWeights:
    """In bytes."""

    layers: tuple[int, ...]
    outside_layers: int
    """The embedding, the head and the last norm."""
    vision: int
    mtp: int


def loaded_bytes(tensor: TensorInfo, value_bytes: int) -> int:
    """Floats and a GGUF's blocks are cast to the engine's dtype. Other quantised weights stay as they are stored."""
    return tensor.elements * value_bytes if tensor.dtype in CAST_ON_LOAD or tensor.block_bits else tensor.size_bytes


@lru_cache(16)
def target_weights(target: Target, value_bytes: int) -> TargetWeights | None:
    """None for a config alone whose weights we cannot count."""
    if not target.checkpoint.headers:
        return _from_config(target, value_bytes)
    sizes: Counter[str | int | None] = Counter()
    for tensor in target.checkpoint.tensors:
        part, layer, size = part_of(tensor.usual_name), layer_of(tensor.name), loaded_bytes(tensor, value_bytes)
        if part in ("vision", "audio"):
            sizes["vision"] += size
        elif part == "MTP" or (layer or 0) >= target.num_hidden_layers:  # Some models number it as one more layer.
            sizes["MTP"] += size
        elif part != "output head" or not target.tie_word_embeddings:
            sizes[layer] += size
    layers = tuple(sizes[layer] for layer in range(target.num_hidden_layers))
    return TargetWeights(layers, sizes[None], sizes["vision"], sizes["MTP"])


def stated_size(target: Target, path: str) -> int:
    """0 where the config has no such whole number."""
    try:
        return size(find(target.text_config, path))
    except ValueError:
        return 0


def _from_config(target: Target, value_bytes: int) -> TargetWeights | None:
    """The matrices only: norms and biases are under a thousandth of a model."""
    has_mixed_mlps = target.text_config.get("mlp_only_layers") or stated_size(target, "decoder_sparse_step") > 1
    has_sizes = target.num_attention_heads and (target.moe_intermediate_size or target.intermediate_size)
    if target.model_type not in COUNTED_FROM_CONFIG or target.quantization or has_mixed_mlps or not has_sizes:
        return None
    hidden = target.hidden_size
    width, inner, depth = (
        stated_size(target, f"vision_config.{n}") for n in ("hidden_size", "intermediate_size", "depth")
    )
    merger = 4 * width * (4 * width + hidden)
    return TargetWeights(
        layers=tuple(_layer_values(target, kind) * value_bytes for kind in target.layer_types),
        outside_layers=(1 if target.tie_word_embeddings else 2) * target.vocab_size * hidden * value_bytes,
        vision=(depth * width * (4 * width + 2 * inner) + merger) * value_bytes,
        mtp=target.mtp_layers * (_layer_values(target, FULL) + 2 * hidden * hidden) * value_bytes,
    )


def _layer_values(target: Target, kind: str) -> int:
    """Every matrix of a layer has the hidden size on one side, so this sums the other sides."""
    if kind == LINEAR:
        keys = stated_size(target, "linear_num_key_heads") * stated_size(target, "linear_key_head_dim")
        value_heads = stated_size(target, "linear_num_value_heads")
        mixer = 2 * keys + 3 * value_heads * stated_size(target, "linear_value_head_dim") + 2 * value_heads
    else:
        query_sized = (3 if target.model_type in GATED_ATTENTION else 2) * (target.num_attention_heads or 0)
        mixer = (query_sized + 2 * (target.num_key_value_heads or 0)) * (target.head_dim or 0)
    if target.num_experts:
        routed = target.num_experts * (3 * (target.moe_intermediate_size or 0) + 1)
        mlp = routed + 3 * stated_size(target, "shared_expert_intermediate_size")
    else:
        mlp = 3 * (target.intermediate_size or 0)
    return (mixer + mlp) * target.hidden_size
