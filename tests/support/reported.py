"""Small drafters in the shape of public reports, as headers without values."""

from tests.support.files import HIDDEN, MLP, VOCABULARY, layer_shapes, make_target, write_json, write_tensors

OWN_HEAD = {"lm_head.weight": [100, HIDDEN], "d2t": ("I64", [100])}
SIZES = {"hidden_size": HIDDEN, "intermediate_size": MLP, "num_attention_heads": 4, "vocab_size": VOCABULARY}
SIZES |= {"max_position_embeddings": 4096, "tie_word_embeddings": False}

EAGLE3 = {name: shape for name, shape in layer_shapes(1, 4, 2, 16).items() if "_norm" not in name}
EAGLE3 |= {f"layers.0.self_attn.{p}_proj.weight": [rows, 2 * HIDDEN] for p, rows in (("q", 64), ("k", 32), ("v", 32))}
EAGLE3 |= {"fc.weight": [HIDDEN, 3 * HIDDEN], "norm.weight": [HIDDEN], "layers.0.hidden_norm.weight": [HIDDEN]}
EAGLE3_CONFIG = SIZES | {"architectures": ["LlamaForCausalLMEagle3"], "model_type": "llama", "num_hidden_layers": 1}
EAGLE3_CONFIG |= {"num_key_value_heads": 2, "draft_vocab_size": None}

_LATENT = {"q_a_proj": [32, 128], "q_a_layernorm": [32], "q_b_proj": [192, 32], "kv_a_proj_with_mqa": [48, 128]}
_LATENT |= {"kv_a_layernorm": [32], "kv_b_proj": [256, 32], "o_proj": [HIDDEN, 128]}
LATENT = {name: shape for name, shape in EAGLE3.items() if "self_attn" not in name}
LATENT |= {f"layers.0.self_attn.{name}.weight": shape for name, shape in _LATENT.items()}
LATENT_CONFIG = EAGLE3_CONFIG | {"architectures": ["Eagle3DeepseekV2ForCausalLM"], "model_type": "kimi_k2"}
LATENT_CONFIG |= {
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 32,
}

GEMMA4 = {name: shape for name, shape in layer_shapes(2, 4, 1, 64).items() if "v_proj" not in name}
GEMMA4 |= {f"layers.{i}.{side}_feedforward_layernorm.weight": [HIDDEN] for i in (0, 1) for side in ("pre", "post")}
GEMMA4 |= {f"layers.{i}.layer_scalar": [1] for i in (0, 1)} | {"fc.weight": [HIDDEN, 3 * HIDDEN]}
GEMMA4 |= {"hidden_norm.weight": [HIDDEN], "norm.weight": [HIDDEN]}
GEMMA4 |= {f"{name}.weight": [VOCABULARY, HIDDEN] for name in ("embed_tokens", "lm_head")}
GEMMA4 |= {f"markov_head.markov_w{i}.weight": [VOCABULARY, 8] for i in (1, 2)}
GEMMA4_CONFIG = SIZES | {
    "architectures": ["Gemma4DSparkModel"], "model_type": "gemma4_text", "num_hidden_layers": 2,
    "layer_types": ["full_attention"] * 2, "head_dim": 32, "global_head_dim": 64, "num_key_value_heads": 2,
    "num_global_key_value_heads": 1, "attention_k_eq_v": True, "hidden_size_per_layer_input": 0, "sliding_window": 8,
    "rope_parameters": {
        "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    },
    "block_size": 7, "mask_token_id": 984, "target_layer_ids": [1, 5, 9],
    "markov_rank": 8, "markov_head_type": "vanilla",
}  # fmt: skip
GEMMA4_TARGET = {"architectures": ["Gemma4ForCausalLM"], "model_type": "gemma4_text"}


def reported_pair(folder, tensors, config, **target):
    """The arguments that name it in a command."""
    write_tensors(folder / "drafter" / "model.safetensors", tensors)
    if config:
        write_json(folder / "drafter" / "config.json", config)
    return [folder / "drafter", "--target", make_target(folder / "target", **target)]
