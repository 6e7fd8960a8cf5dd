"""GGUF's tensor names, and those that transformers' layout has for the same tensors."""

import re
from collections.abc import Sequence

_WHOLE_MODEL = {
    "token_embd": "embed_tokens",
    "output": "lm_head",
    "output_norm": "norm",
    "fc": "fc",
    "d2t": "d2t",
    "enc.output_norm": "hidden_norm",
    "selector_hidden": "candidate_selector.hidden_projection",
    "selector_predecessor.weight": "candidate_selector.predecessor_codebook",
    "selector_successor.weight": "candidate_selector.successor_codebook",
    "markov_w1": "markov_head.markov_w1",
    "markov_w2": "markov_head.markov_w2",
    "conf_proj": "confidence_head.proj",
}
_EAGLE3 = {"enc.output_norm": "input_norm"}
_LAYER = {
    "attn_norm": "input_layernorm",
    "attn_norm_2": "hidden_norm",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_sinks.weight": "self_attn.attention_sink_bias",
    "ffn_norm": "post_attention_layernorm",
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
    "attn_conv_base": "attention_conv.base_kernel",
    "attn_conv_proj": "attention_conv.kernel_projection",
    "ffn_conv_base": "mlp_conv.base_kernel",
    "ffn_conv_proj": "mlp_conv.kernel_projection",
}
# A Gated DeltaNet layer's input projections have attention's names.
_RECURRENT_LAYER = _LAYER | {"attn_qkv": "linear_attn.in_proj_qkv", "attn_gate": "linear_attn.in_proj_z"}
_BLOCK = re.compile(r"blk\.(\d{1,9})\.(.+)")


def usual_names(names: Sequence[str], first_mtp_layer: int | None, architecture: str) -> dict[str, str]:
    """By GGUF name. GGUF counts an MTP head as layers after the last. What is not known keeps the rest of its name."""
    blocks = {name: block for name in names if (block := _BLOCK.fullmatch(name))}
    recurrent = {block[1] for block in blocks.values() if block[2].startswith("ssm_")}
    whole_model = _WHOLE_MODEL | (_EAGLE3 if architecture == "eagle3" else {})

    def usual(name: str) -> str:
        if (block := blocks.get(name)) is None:
            return _renamed(name, whole_model) or name
        layer, inner = int(block[1]), block[2]
        other = f"linear_attn.{inner}" if inner.startswith("ssm_") else inner
        inner = _renamed(inner, _RECURRENT_LAYER if block[1] in recurrent else _LAYER) or other
        is_mtp = first_mtp_layer is not None and layer >= first_mtp_layer
        return f"mtp.layers.{layer}.{inner}" if is_mtp else f"layers.{layer}.{inner}"

    return {name: usual(name) for name in names}


def gguf_name(usual_name: str) -> str | None:
    """For a drafter's tensor. None if GGUF has no name for it."""
    layer = re.fullmatch(r"layers\.(\d+)\.(.+)", usual_name)
    pairs = _LAYER.items() if layer else (*_WHOLE_MODEL.items(), *_EAGLE3.items())
    table = {usual: own for own, usual in pairs}
    found = _renamed(layer[2] if layer else usual_name, table)
    return f"blk.{layer[1]}.{found}" if layer and found else found


def _renamed(name: str, table: dict[str, str]) -> str | None:
    """The table has whole names, and modules whose `weight` or `bias` keeps that ending."""
    module, _, ending = name.rpartition(".")
    return table.get(name) or (f"{table[module]}.{ending}" if module in table else None)
