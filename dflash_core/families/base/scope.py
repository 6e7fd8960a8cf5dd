"""How a drafter is built, and which builds a rule understands. Outside those a rule is silent."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from dflash_core.parsing.dotted import find


class Attention(StrEnum):
    GROUPED = "grouped-query attention"
    GEMMA4 = "Gemma's layers"
    LATENT = "latent attention"


_TENSORS = {
    Attention.LATENT: r"\.(kv_a_proj|q_a_proj|wkv|attn_kv|attn_q_a)",
    Attention.GEMMA4: r"\.(pre_feedforward_layernorm|post_ffw_norm)",
}
_KEYS = {Attention.LATENT: "kv_lora_rank", Attention.GEMMA4: "global_head_dim"}

ENGINES_OWN_KEYS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("use_gemma_norm", "use_aux_norm", "bias", "mlp_bias", "has_own_lm_head"), (False,)),
    **dict.fromkeys(("add_swa_attention_sink_bias", "parallel_drafting"), (False,)),
    **dict.fromkeys(("use_aux_hidden_state", "dflash_config.use_aux_hidden_state", "rope_is_neox_style"), (True,)),
    **dict.fromkeys(("projector_type", "dflash_config.projector_type"), ("dspark",)),
    **dict.fromkeys(("dspark_config", "dspark_target_layer_ids", "dspark_block_size", "dspark_markov_rank"), ()),
    **dict.fromkeys(("dspark_noise_token_id", "pard_token", "ptd_token_id", "num_aux_hidden_states"), ()),
    **dict.fromkeys(("dflash_config.layer_ids", "eagle_config.layer_ids", "rope_parameters.rope_dim"), ()),
    "dflash_config.attention_mode": ("gqa", "mha"),
    "per_layer_config": (),
    "logit_scale": (1,),
}
"""Keys by which an engine builds another drafter than the one that we model, with the values that change nothing."""


def attention_of(tensor_names: Iterable[str], document: dict[str, Any]) -> Attention:
    """By the tensors, or without any by the config."""
    if names := " ".join(tensor_names):
        return next((kind for kind, pattern in _TENSORS.items() if re.search(pattern, names)), Attention.GROUPED)
    return next((kind for kind, key in _KEYS.items() if document.get(key)), Attention.GROUPED)


def unmodelled_keys(document: dict[str, Any]) -> list[str]:
    return [key for key, neutral in ENGINES_OWN_KEYS.items() if find(document, key) not in (None, *neutral)]


@dataclass(frozen=True)
class Design:
    architecture: str | None
    attention: Attention
    keys: tuple[str, ...]
    """Those that change the drafter in a way that its family does not model."""
    unmodelled: tuple[str, ...]
    """In words, everything that its family does not model: its class, its attention, or such keys."""

    @property
    def is_modelled(self) -> bool:
        return not self.unmodelled

    @property
    def has_plain_rope(self) -> bool:
        return self.attention is Attention.GROUPED


@dataclass(frozen=True)
class Scope:
    """The drafters that a rule understands."""

    attention: tuple[Attention, ...] = (Attention.GROUPED,)
    classes: tuple[str, ...] = ()
    """Besides those that the family models."""
    keys: tuple[str, ...] = ()
    """Besides the family's fields."""
    is_any: bool = False

    def covers(self, design: Design) -> bool:
        is_named = design.architecture in self.classes and set(design.keys) <= set(self.keys)
        return self.is_any or (design.attention in self.attention and (design.is_modelled or is_named))


PLAIN_LAYERS = Scope()
"""A family's own classes and fields, with Qwen3's or Llama's layers."""
MODELLED = Scope((Attention.GROUPED, Attention.GEMMA4))
"""Every drafter that a family models."""
ANY_DRAFTER = Scope(is_any=True)
"""For a rule about files or about the target, which assumes nothing of the drafter."""
