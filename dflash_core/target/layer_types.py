"""Types of layer, as config.json's `layer_types` names them."""

FULL = "full_attention"
SLIDING = "sliding_attention"
LINEAR = "linear_attention"
MAMBA = "mamba"
FULL_OR_SLIDING = "full_or_sliding_attention"
"""No config has this one. It is for a GGUF that states a window, but not which layers have it."""

FULL_LAYER_EVERY = {"gemma2": 2, "gemma3_text": 6, "gpt_oss": 2, "cohere2": 4}
"""By model type. Where a file gives no pattern, transformers and llama.cpp make every n-th layer a full one."""
