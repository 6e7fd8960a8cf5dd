"""Types of layer, as config.json's `layer_types` names them."""

FULL = "full_attention"
SLIDING = "sliding_attention"
LINEAR = "linear_attention"
MAMBA = "mamba"
FULL_OR_SLIDING = "full_or_sliding_attention"
"""No config has this one. It is for a GGUF that states a window, but not which layers have it."""
