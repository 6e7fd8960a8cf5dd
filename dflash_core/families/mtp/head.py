"""What a target's headers say about its MTP head. It has no file or config of its own."""

from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.errors import InputError
from dflash_core.families.common.spec import Spec
from dflash_core.families.common.tensors import Shape, layer_shapes
from dflash_core.formatting import join_truncated
from dflash_core.target.target import Target

PREFIX = "mtp."
MODEL_TYPES = ("qwen3_5_text", "qwen3_5_moe_text")
FINAL_NORM = "target_norm.weight"
"""Our name for the target's last norm, after which the head reads the target's state."""


def has_mtp_head(target: Target) -> bool:
    return bool(target.mtp_layers) and not target.missing_mtp


def require_mtp_head(target: Target) -> None:
    if not target.mtp_layers:
        raise InputError(f"{target.checkpoint.name} has no MTP head of its own.")
    if target.missing_mtp:
        raise InputError(f"{target.missing_mtp} Use a copy of the target that has its mtp tensors.")


def mtp_tensors(target: Target) -> dict[str, TensorInfo]:
    """The head's tensors without their prefix, and the target's last norm."""
    found = {}
    for tensor in target.checkpoint.tensors:
        name = tensor.name.removeprefix("model.").removeprefix("language_model.")
        if name.startswith(PREFIX) or name == "norm.weight":
            found[name.removeprefix(PREFIX) if name.startswith(PREFIX) else FINAL_NORM] = tensor
    return found


def why_mtp_is_not_modelled(target: Target) -> str | None:
    """None if the built-in engine would use every tensor of the head, as it was trained."""
    if target.checkpoint.is_gguf:
        return "it reads MTP heads from safetensors only"
    if target.model_type not in MODEL_TYPES or target.mtp_layers != 1:
        return "it knows only the head of Qwen3.5 and Qwen3.6, with one layer"
    tensors = mtp_tensors(target)
    if any(tensor.dtype not in ("BF16", "F16", "F32") for tensor in tensors.values()):
        return "the head is quantised"
    expected, found = _shapes(target), {name: tensor.shape for name, tensor in tensors.items()}
    odd = sorted(name for name in expected.keys() | found.keys() if expected.get(name) != found.get(name))
    # Experts go into transformers' own block, which checks them as it loads.
    if odd := [PREFIX + name for name in odd if not (target.num_experts and ".mlp." in name)]:
        return f"these are missing, unknown or of another shape: {join_truncated(odd)}"
    return None


def _shapes(target: Target) -> dict[str, Shape]:
    spec, hidden = mtp_spec(target), target.hidden_size
    layer = layer_shapes(vars(spec), hidden)
    layer["self_attn.q_proj.weight"] = (2 * spec.num_attention_heads * spec.head_dim, hidden)  # With its gate.
    norms = ("pre_fc_norm_embedding.weight", "pre_fc_norm_hidden.weight", "norm.weight", FINAL_NORM)
    outside: dict[str, Shape] = {"fc.weight": (hidden, 2 * hidden), **dict.fromkeys(norms, (hidden,))}
    return outside | {f"layers.0.{name}": shape for name, shape in layer.items()}


def mtp_spec(target: Target) -> Spec:
    """The head's layer is like the target's full-attention ones. The defaults are Qwen3_5TextConfig's."""
    return Spec(
        hidden_size=target.hidden_size,
        intermediate_size=target.intermediate_size or 1,
        num_attention_heads=target.num_attention_heads or 1,
        num_key_value_heads=target.num_key_value_heads or 1,
        head_dim=target.head_dim or 1,
        rms_norm_eps=target.rms_norm_eps or 1e-6,
        rope_theta=next(iter(target.rope_thetas.values()), 10_000),
        rope_scaling=target.rope_scaling,
        partial_rotary_factor=target.partial_rotary_factor or 0.25,
        max_position_embeddings=target.max_position_embeddings or 32768,
        attention_bias=bool(target.text_config.get("attention_bias")),
        target_layer_ids=(target.num_hidden_layers - 1,),
    )
