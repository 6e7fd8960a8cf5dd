"""An MTP head: inside its target, or as files of its own. It has no config, since its settings are its target's."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.table import layer_of, part_of
from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.families.base.proof import Shape, layer_shapes
from dflash_core.families.base.spec import USUAL_DRAFTS, Spec
from dflash_core.families.kind import is_assistant
from dflash_core.formatting import join_truncated
from dflash_core.target.layer_types import FULL
from dflash_core.target.target import Target

PREFIX = "mtp."
MODEL_TYPES = ("qwen3_5_text", "qwen3_5_moe_text")
FINAL_NORM = "target_norm.weight"
"""Our name for the target's last norm, after which the head reads the target's state."""
_OUTSIDE_THE_LAYER = {
    **{"input_proj": "fc", "final_layernorm": "norm"},  # speculators' names.
    **{"token_layernorm": "pre_fc_norm_embedding", "hidden_layernorm": "pre_fc_norm_hidden"},
    **{"nextn.eh_proj": "fc", "nextn.shared_head_norm": "norm"},  # llama.cpp's.
    **{"nextn.enorm": "pre_fc_norm_embedding", "nextn.hnorm": "pre_fc_norm_hidden"},
}
_WHOLE_MODEL = re.compile(r"^(model\.|language_model\.)+")


def head_name(name: str, is_gguf: bool = False) -> str | None:
    """A tensor's name in a released head, without `mtp.`. None if it is not the head's."""
    if "mtp" not in name:
        return None
    name = _WHOLE_MODEL.sub("", name)
    if not (layer := re.fullmatch(r"mtp\.layers\.\d+\.(.+)" if is_gguf else r"mtp_layers\.0\.(.+)", name)):
        return name.removeprefix(PREFIX) if name.startswith(PREFIX) else None
    module, _, ending = layer[1].rpartition(".")
    if module in _OUTSIDE_THE_LAYER:
        return f"{_OUTSIDE_THE_LAYER[module]}.{ending}"
    return "layers.0." + layer[1].replace("post_attention_norm", "post_attention_layernorm")


@dataclass(frozen=True, eq=False)
class Head:
    checkpoint: Checkpoint
    """Where its tensors are. That may be the target's own checkpoint, or another copy of the target."""
    target: Target

    @property
    def is_in_target(self) -> bool:
        return self.checkpoint is self.target.checkpoint

    @cached_property
    def is_assistant(self) -> bool:
        """Gemma 4's is a small model of its own, which reads its target's keys and values."""
        return is_assistant(self.checkpoint)

    @cached_property
    def tensors(self) -> dict[str, TensorInfo]:
        """By `head_name`. Empty for an assistant, and for a head that is numbered as one more layer."""
        named = ((head_name(each.usual_name, self.checkpoint.is_gguf), each) for each in self.checkpoint.tensors)
        return {name: tensor for name, tensor in named if name and not self.is_assistant}

    @cached_property
    def layers(self) -> int:
        """As its tensors show, or without weights as the target's config declares."""
        if not self.checkpoint.headers:
            return self.target.mtp_layers
        if self.is_assistant or self.tensors:
            return len({layer_of(name) for name in self.tensors} - {None}) or 1
        after = [
            each.name for each in self.checkpoint.tensors if (layer_of(each.name) or 0) >= self.target.num_hidden_layers
        ]
        return len({layer_of(name) for name in after if part_of(name) in ("attention", "MLP")})

    @property
    def is_modelled(self) -> bool:
        """Whether we know every tensor that it should have."""
        return self.target.model_type in MODEL_TYPES and self.layers == 1 and not self.is_assistant

    @cached_property
    def misfits(self) -> list[str]:
        """Of a modelled head, the weights that are missing, unknown or of another shape."""
        is_gguf = self.checkpoint.is_gguf
        found = {head_name(name, is_gguf) or "": shape for name, shape in self.checkpoint.shapes.items()}
        expected = _shapes(self.target)
        odd = [name for name in {*expected, *found} - {""} if found.get(name, ()) not in (expected.get(name), None)]
        # Experts go into transformers' own block, which checks them as it loads.
        unchecked = r"\.(mlp\.|ffn_)" if self.target.num_experts else r"nextn\.(embed_tokens|shared_head_head)"
        return sorted(PREFIX + name for name in odd if not re.search(unchecked, name))

    @property
    def why_not_built_in(self) -> str | None:
        """None if the built-in engine would use every tensor of the head, as it was trained."""
        if self.checkpoint.is_gguf or self.target.checkpoint.is_gguf:
            return "it reads no MTP head from a GGUF, or beside one"
        if not self.is_modelled:
            return "it knows only the head of Qwen3.5 and Qwen3.6, with one layer"
        if any(tensor.dtype not in ("BF16", "F16", "F32") for tensor in self.tensors.values()):
            return "the head is quantised"
        return (
            f"these are missing, unknown or of another shape: {join_truncated(self.misfits)}" if self.misfits else None
        )


@lru_cache(8)
def own_head(target: Target) -> Head:
    return Head(target.checkpoint, target)


def final_norm(target: Target) -> TensorInfo:
    return next(each for each in target.checkpoint.tensors if _WHOLE_MODEL.sub("", each.name) == "norm.weight")


@lru_cache(8)
def bundled_dspark_drafts(target: Target) -> int | None:
    """DeepSeek V4 keeps a DSpark drafter under the names of an MTP head. This is its draft length, if it has one."""
    names = (tensor.name for tensor in target.checkpoint.tensors if tensor.name.startswith(PREFIX))
    drafts = target.text_config.get("dspark_block_size")
    is_dspark = any("markov_head." in name for name in names) if target.checkpoint.headers else drafts is not None
    return (drafts if type(drafts) is int and drafts > 0 else USUAL_DRAFTS) if is_dspark else None


def _shapes(target: Target) -> dict[str, Shape]:
    """Its layer is like the target's own full-attention ones, where their tensors show that, or else as configured."""
    spec, hidden = mtp_spec(target), target.hidden_size
    layer = layer_shapes(vars(spec), hidden)
    layer["self_attn.q_proj.weight"] = (2 * spec.num_attention_heads * spec.head_dim, hidden)  # With its gate.
    first = f"layers.{target.layer_types.index(FULL) if FULL in target.layer_types else 0}."
    own = {_WHOLE_MODEL.sub("", name): shape for name, shape in target.checkpoint.shapes.items() if first in name}
    layer = {name: own.get(first + name) or shape for name, shape in layer.items()}
    norms = ("pre_fc_norm_embedding.weight", "pre_fc_norm_hidden.weight", "norm.weight")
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
