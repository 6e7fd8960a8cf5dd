"""A GGUF target's metadata, as the config.json that it stands for."""

from collections import defaultdict
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.table import layer_of, part_of
from dflash_core.errors import InputError
from dflash_core.target.layer_types import FULL, FULL_LAYER_EVERY, FULL_OR_SLIDING, LINEAR, MAMBA, SLIDING

TOKENS = "tokenizer.ggml.tokens"
KV_HEADS_BY_LAYER = "num_key_value_heads_by_layer"
"""A key of ours: config.json has no list for this."""
MODEL_TYPES = {
    "qwen2moe": "qwen2_moe", "qwen3moe": "qwen3_moe", "qwen3next": "qwen3_next", "qwen35": "qwen3_5_text",
    "qwen35moe": "qwen3_5_moe_text", "gemma3": "gemma3_text", "gemma4": "gemma4_text", "gpt-oss": "gpt_oss",
}  # fmt: skip
"""By GGUF architecture, where transformers has another name for it."""
GATED_DELTA_NETS = ("qwen3next", "qwen35", "qwen35moe")
SIZE_KEYS = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "max_position_embeddings": "context_length",
}
"""By config.json's name, the key that follows the architecture's name."""
_OTHER_KEYS = {
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "rope_theta": "rope.freq_base",
    "rope_local_base_freq": "rope.freq_base_swa",
    "num_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "kv_lora_rank": "attention.kv_lora_rank",
    "mtp_num_hidden_layers": "nextn_predict_layers",
    "num_kv_shared_layers": "attention.shared_kv_layers",
}
_DELTA_NET_KEYS = {
    "linear_num_key_heads": "ssm.group_count",
    "linear_key_head_dim": "ssm.state_size",
    "linear_num_value_heads": "ssm.time_step_rank",
    "linear_value_head_dim": "ssm.state_size",
    "linear_conv_kernel_dim": "ssm.conv_kernel",
}
SCALING_KEYS = {
    "rope_type": "rope.scaling.type",
    "factor": "rope.scaling.factor",
    "original_max_position_embeddings": "rope.scaling.original_context_length",
    "beta_fast": "rope.scaling.yarn_beta_fast",
    "beta_slow": "rope.scaling.yarn_beta_slow",
}


def model_value(checkpoint: Checkpoint, key: str) -> Any:
    """The value of a key that follows the architecture's name, or None."""
    return checkpoint.gguf_value(f"{checkpoint.gguf_architecture}.{key}")


def rope_scaling(checkpoint: Checkpoint) -> dict[str, Any] | None:
    stated = {name: value for name, key in SCALING_KEYS.items() if (value := model_value(checkpoint, key)) is not None}
    return scaling_in_effect(stated)


def scaling_in_effect(stated: dict[str, Any]) -> dict[str, Any] | None:
    """The RoPE scaling that llama.cpp makes of a file's keys: none without a factor, and linear without a type."""
    return {"rope_type": "linear"} | stated if stated.get("factor") and stated.get("rope_type") != "none" else None


def target_config(checkpoint: Checkpoint) -> dict[str, Any]:
    architecture = str(checkpoint.gguf_architecture)
    is_delta_net = architecture in GATED_DELTA_NETS
    keys = SIZE_KEYS | _OTHER_KEYS | (_DELTA_NET_KEYS if is_delta_net else {})
    config = {name: value for name, key in keys.items() if (value := _largest(model_value(checkpoint, key)))}
    embedding = next((t.shape for t in checkpoint.tensors if t.usual_name == "embed_tokens.weight"), None)
    kinds = _layer_types(checkpoint, is_delta_net)
    if not embedding or not kinds or "hidden_size" not in config:
        raise InputError(
            f"{checkpoint.name} is not a whole language model: its architecture is {architecture}, and it lacks "
            "token_embd.weight, layers or their width."
        )
    config |= {
        "model_type": MODEL_TYPES.get(architecture, architecture),
        "vocab_size": embedding[0],
        "num_hidden_layers": len(kinds),
        "tie_word_embeddings": all(tensor.usual_name != "lm_head.weight" for tensor in checkpoint.tensors),
        "rope_scaling": rope_scaling(checkpoint),
        "mrope_section": model_value(checkpoint, "rope.dimension_sections"),
    }
    if isinstance(heads := model_value(checkpoint, SIZE_KEYS["num_key_value_heads"]), list):
        config[KV_HEADS_BY_LAYER] = [count if type(count) is int else 0 for count in heads]
    turned, head = model_value(checkpoint, "rope.dimension_count"), config.get("head_dim")
    if "kv_lora_rank" in config:
        config["qk_rope_head_dim"] = turned
    elif type(turned) is type(head) is int and turned:
        config["partial_rotary_factor"] = turned / head
    if sliding_head := model_value(checkpoint, "attention.key_length_swa"):
        config |= {"head_dim": sliding_head, "global_head_dim": head}
    window, pattern = (model_value(checkpoint, f"attention.sliding_window{end}") for end in ("", "_pattern"))
    if window and isinstance(pattern, list) and len(pattern) >= len(kinds):
        kinds = [SLIDING if slides and kind == FULL else kind for kind, slides in zip(kinds, pattern, strict=False)]
    elif window and set(kinds) == {FULL} and (type(pattern) is int or config["model_type"] in FULL_LAYER_EVERY):
        return config | {"sliding_window": window, "sliding_window_pattern": pattern}
    elif window:
        kinds = [FULL_OR_SLIDING if kind == FULL else kind for kind in kinds]
    return config | {"sliding_window": window, "layer_types": kinds}


def _largest(value: Any) -> Any:
    """Some models give a size for each layer, with 0 where a layer lacks that part."""
    return max(value, default=None) if isinstance(value, list) else value


def _layer_types(checkpoint: Checkpoint, is_delta_net: bool) -> list[str]:
    """From each layer's tensors, since every hybrid architecture has its own keys for this."""
    parts = defaultdict(set)
    for name in (tensor.usual_name for tensor in checkpoint.tensors):
        if name.startswith("layers."):
            parts[layer_of(name) or 0].add(part_of(name))

    def kind(found: set[str]) -> str:
        if "linear attention" in found:
            return LINEAR if is_delta_net else MAMBA
        return FULL if "attention" in found else "other"

    return [kind(parts[layer]) for layer in sorted(parts)]
