"""Types of layer, as config.json's `layer_types` names them."""

FULL = "full_attention"
SLIDING = "sliding_attention"
LINEAR = "linear_attention"
MAMBA = "mamba"
