"""A Gemma 4 DSpark config. Its layers are all full, and Gemma 4 has keys of their own for the sizes of those."""

from dataclasses import replace
from typing import Any

from dflash_core.families.base.fields import Field, by_name
from dflash_core.families.base.layout import Layout, StatedConfig
from dflash_core.families.dspark.layout import ANCHOR_FIRST, DSPARK_LAYOUT, OWN_FIELDS
from dflash_core.parsing.values import flag, whole

GEMMA4_CLASS, MODEL_TYPE = "Gemma4DSparkModel", "gemma4_text"
ROPE = "rope_parameters.full_attention."
_AS_IN_DSPARK = (
    "architectures", "model_type", "dtype", "hidden_size", "intermediate_size", "num_hidden_layers",
    "num_attention_heads", "rms_norm_eps", "attention_bias", "vocab_size", "draft_vocab_size", "tie_word_embeddings",
    "max_position_embeddings", "layer_types", "is_causal", "num_target_layers", *(each.name for each in OWN_FIELDS),
)  # fmt: skip
_GEMMAS_DEFAULTS = {
    "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30, "num_attention_heads": 8,
    "vocab_size": 262144, "max_position_embeddings": 131072, "tie_word_embeddings": True,
}  # fmt: skip


def _at(place: str, name: str, absent: Any = None) -> Field:
    return replace(DSPARK_LAYOUT.fields[name], written=(place,), also=(), absent=absent, optional=False)


class Gemma4Layout(Layout):
    fields = by_name(
        *(DSPARK_LAYOUT.fields[name] for name in _AS_IN_DSPARK),
        *(replace(DSPARK_LAYOUT.fields[name], absent=value) for name, value in _GEMMAS_DEFAULTS.items()),
        _at("num_global_key_value_heads", "num_key_value_heads", 4),
        _at("global_head_dim", "head_dim", 512),
        _at("hidden_activation", "hidden_act", "gelu_pytorch_tanh"),
        _at(ROPE + "rope_theta", "rope_theta", 1_000_000),
        _at(ROPE + "partial_rotary_factor", "partial_rotary_factor", 0.25),
        _at("block_size", "block_size", 7),
        *(_at(name, name) for name in ("mask_token_id", "target_layer_ids", "final_logit_softcapping")),
        Field("attention_k_eq_v", flag, "Whether a layer's keys serve as its values, so that it has no v_proj.", False),
        Field("hidden_size_per_layer_input", whole, "Width of Gemma's embeddings for each layer. Drafters have none."),
    )
    nullable = DSPARK_LAYOUT.nullable
    meaningful_absence = ("is_causal", "final_logit_softcapping", ANCHOR_FIRST)

    def implied(self, stated: StatedConfig) -> dict[str, Any]:
        """Without a count of their own, full layers have that of sliding ones."""
        count = stated.document.get("num_key_value_heads")
        is_used = "num_key_value_heads" not in stated.values and type(count) is int and count > 0
        return {"num_key_value_heads": count} if is_used else {}

    def complete_rope(self, document: dict[str, Any], scaling_changed: bool) -> None:
        document["rope_parameters"]["full_attention"].setdefault("rope_type", "proportional")


GEMMA4_LAYOUT = Gemma4Layout()
