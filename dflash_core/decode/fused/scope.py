"""Which targets our own pass models. Any other runs through transformers."""

from typing import Any

from torch import nn
from transformers import PreTrainedConfig
from transformers.activations import SiLUActivation

from dflash_core.decode.packed import JoinedPart, PackedLinear
from dflash_core.decode.rotary import STATIC_SCALINGS

MODELS = ("LlamaForCausalLM", "Qwen3ForCausalLM", "Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration")
ROPE_TYPES = ("default", *STATIC_SCALINGS)
PLAIN_MODULES = (nn.Linear, nn.Embedding, nn.ModuleList, nn.Conv1d, nn.SiLU, SiLUActivation, PackedLinear, JoinedPart)
FAMILY_MODULES = ("Model", "DecoderLayer", "Attention", "GatedDeltaNet", "MLP", "RMSNorm", "RMSNormGated", "Embedding")
KNOWN_KEYS = frozenset({
    "attention_bias", "attention_dropout", "bos_token_id", "eos_token_id", "head_dim", "hidden_act", "hidden_size",
    "ignore_keys_at_rope_validation", "initializer_range", "intermediate_size", "layer_types", "linear_conv_kernel_dim",
    "linear_key_head_dim", "linear_num_key_heads", "linear_num_value_heads", "linear_value_head_dim",
    "max_position_embeddings", "max_window_layers", "mlp_bias", "num_attention_heads", "num_hidden_layers",
    "num_key_value_heads", "pad_token_id", "pretraining_tp", "rms_norm_eps", "rope_parameters", "sliding_window",
    "tie_word_embeddings", "use_cache", "use_sliding_window", "vocab_size",
})  # fmt: skip


def why_not_fused(model: Any) -> str | None:
    if type(model).__name__ not in MODELS or not type(model).__module__.startswith("transformers.models."):
        return f"it is a {type(model).__name__}"
    if len({parameter.device for parameter in model.parameters()}) > 1:
        return "it is spread over several devices"
    if key := _unknown_key(model.config.get_text_config(decoder=True)):
        return f"its config sets {key}"
    for module in (*model.get_decoder().modules(), model.get_output_embeddings()):
        kind = type(module)
        is_its_familys = kind.__module__ == type(model).__module__ and kind.__name__.endswith(FAMILY_MODULES)
        if kind not in PLAIN_MODULES and not is_its_familys:
            return f"it has a {kind.__name__}"
        if "forward" in vars(module) or module._forward_hooks or module._forward_pre_hooks:
            return f"its {kind.__name__} has a kernel or a hook of its own"
    return None


def _unknown_key(config: Any) -> str | None:
    """transformers reads the keys that a family's class declares, and for any family a few that shape its masks."""
    declared = vars(type(config)()).keys() - vars(PreTrainedConfig()).keys()
    unknown = (declared - KNOWN_KEYS) | ({"sliding_window", "attention_chunk_size"} - declared)
    if stated := sorted(key for key in unknown if getattr(config, key, None) is not None):
        return str(stated[0])
    if not getattr(config, "is_causal", True):
        return "is_causal to false"
    if (rope_type := config.rope_parameters.get("rope_type")) not in ROPE_TYPES:
        return f"rope_type to {rope_type}"
    return None
