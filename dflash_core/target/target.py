"""A checkpoint read as a target: its config, normalised once."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint, read_json_file
from dflash_core.checkpoint.table import layer_of, part_of
from dflash_core.errors import InputError
from dflash_core.formatting import format_value
from dflash_core.parsing.dotted import find
from dflash_core.parsing.values import Reader, depth, flag, list_of, positive, size, whole, word
from dflash_core.target.gguf_config import target_config
from dflash_core.target.gguf_tokenizer import read_gguf_tokens
from dflash_core.target.layer_types import FULL, FULL_LAYER_EVERY, FULL_OR_SLIDING, LINEAR, MAMBA, SLIDING
from dflash_core.target.rope import scaling_of
from dflash_core.target.tokens import Tokens, read_tokens

_TEXT_CONFIGS = ("text_config", "thinker_config.text_config", "llm_config", "language_config")
_PATTERN_LETTERS = {"M": MAMBA, "*": FULL, "-": "mlp", "E": "moe"}  # Nemotron-H's.


@dataclass(frozen=True, eq=False)
class Target:
    """A size is None where the files do not state it."""

    checkpoint: Checkpoint
    text_config: dict[str, Any]
    architectures: list[str]
    model_type: str | None
    dtype: str | None
    hidden_size: int
    vocab_size: int
    layer_types: tuple[str, ...]
    intermediate_size: int | None
    num_attention_heads: int | None
    num_key_value_heads: int | None
    head_dim: int | None
    sliding_window: int | None
    max_position_embeddings: int | None
    rms_norm_eps: float | None
    tie_word_embeddings: bool | None
    rope_thetas: dict[str, float]
    """By layer type, or under `all`."""
    rope_scaling: dict[str, Any] | None
    partial_rotary_factor: float | None
    num_experts: int | None
    moe_intermediate_size: int | None
    kv_lora_rank: int | None
    mtp_layers: int
    """As the config declares them."""

    @property
    def recurrent_layers(self) -> int:
        """How many layers keep a recurrent state. A target with any is a hybrid."""
        return sum(kind in (LINEAR, MAMBA) for kind in self.layer_types)

    @cached_property
    def missing_mtp(self) -> str | None:
        """A warning if the config declares an MTP head that no tensor holds, as converters often leave it.

        Some models store the head as extra layers after the last one.
        """
        names = [tensor.usual_name for tensor in self.checkpoint.tensors] if self.mtp_layers else []
        parts = {(part_of(name), layer_of(name)) for name in names}
        is_past = any(part in ("attention", "MLP") and (layer or 0) >= self.num_hidden_layers for part, layer in parts)
        if not names or is_past or any(part == "MTP" for part, _ in parts):
            return None
        return f"The config of {self.checkpoint.name} declares an MTP head, but no tensor holds it."

    @property
    def num_hidden_layers(self) -> int:
        return len(self.layer_types)

    @property
    def embedding_scale(self) -> float:
        """What it multiplies its embedding's rows by, before its first layer."""
        return math.sqrt(self.hidden_size) if str(self.model_type).startswith("gemma") else 1

    @cached_property
    def tokens(self) -> Tokens:
        checkpoint = self.checkpoint
        return read_gguf_tokens(checkpoint) if checkpoint.is_gguf else read_tokens(checkpoint.files, self.text_config)

    @property
    def has_multimodal_rope(self) -> bool:
        places = ("mrope_section", "rope_parameters.mrope_section", "rope_scaling.mrope_section")
        return any(find(self.text_config, place) for place in places) or str(self.model_type).startswith("qwen3_5")

    @cached_property
    def quantization(self) -> dict[str, Any]:
        if self.checkpoint.is_gguf:
            return {}
        stated = self.text_config.get("quantization_config")
        side_file = None if stated else read_json_file(self.checkpoint.files, "hf_quant_config.json")
        found = side_file.content.get("quantization") if side_file else stated
        return found if isinstance(found, dict) else {}


class _Settings:
    def __init__(self, name: str, text_config: dict[str, Any]) -> None:
        self.name, self.text_config = name, text_config

    def __call__(self, read: Reader, *paths: str) -> Any:
        """The first of `paths` that the file states."""
        for path in paths:
            if (raw := find(self.text_config, path)) is not None:
                try:
                    return read(raw)
                except ValueError as expected:
                    raise InputError(
                        f"In {self.name}, {path} is {format_value(raw)}, but must be {expected}."
                    ) from None
        return None

    def required(self, read: Reader, *paths: str) -> Any:
        if (value := self(read, *paths)) is None:
            raise InputError(
                f"{self.name} does not state {paths[0]}, at the top level or under text_config, so it does not "
                "describe a language model. Point at the target's own folder or config.json."
            )
        return value


def read_target(checkpoint: Checkpoint) -> Target:
    if checkpoint.config:
        document = checkpoint.config.content
    else:
        document = target_config(checkpoint) if checkpoint.is_gguf else _config_from_tensors(checkpoint)
    nested = next((found for path in _TEXT_CONFIGS if isinstance(found := find(document, path), dict)), {})
    text = document | {key: value for key, value in nested.items() if value is not None}
    get = _Settings(f"the config of {checkpoint.name}", text)
    hidden = get.required(size, "hidden_size", "n_embd", "d_model")
    heads = get(size, "num_attention_heads", "n_head", "n_heads")
    latent_head = (get(whole, "qk_nope_head_dim") or 0) + (get(whole, "qk_rope_head_dim") or 0)
    listed = get(list_of(word), "layer_types", "layers_block_type") or get(_pattern, "hybrid_override_pattern") or []
    names = ("num_hidden_layers", "n_layer", "num_layers", "n_layers")
    layer_types = _layer_types(get, listed, get(depth, *names) or len(listed) or get.required(depth, *names))
    text = _full_layers_sizes(text, layer_types) | text
    rope = "rope_parameters.full_attention" if find(text, "rope_parameters.full_attention") else "rope_parameters"
    return Target(
        checkpoint=checkpoint,
        text_config=text,
        architectures=_Settings(get.name, document)(list_of(word), "architectures") or [],
        model_type=get(word, "model_type"),
        dtype=get(word, "dtype", "torch_dtype"),
        hidden_size=hidden,
        vocab_size=get.required(size, "vocab_size"),
        layer_types=layer_types,
        intermediate_size=get(_widest, "intermediate_size", "n_inner", "ffn_hidden_size"),
        num_attention_heads=heads,
        num_key_value_heads=get(size, "num_key_value_heads") or heads,
        head_dim=latent_head or get(size, "head_dim") or (hidden // heads if heads else None),
        sliding_window=get(whole, "sliding_window") if {SLIDING, FULL_OR_SLIDING} & set(layer_types) else None,
        max_position_embeddings=get(size, "max_position_embeddings", "n_positions"),
        rms_norm_eps=get(positive, "rms_norm_eps", "layer_norm_epsilon", "layer_norm_eps"),
        tie_word_embeddings=get(flag, "tie_word_embeddings"),
        rope_thetas=_rope_thetas(get),
        rope_scaling=scaling_of(text.get("rope_scaling") or find(text, rope)),
        partial_rotary_factor=get(positive, f"{rope}.partial_rotary_factor", "partial_rotary_factor"),
        num_experts=get(whole, "num_experts", "num_local_experts", "n_routed_experts") or None,
        moe_intermediate_size=get(size, "moe_intermediate_size", "expert_intermediate_size"),
        kv_lora_rank=get(size, "kv_lora_rank"),
        mtp_layers=get(whole, "mtp_num_hidden_layers", "num_nextn_predict_layers") or 0,
    )


def _full_layers_sizes(text: dict[str, Any], layer_types: tuple[str, ...]) -> dict[str, Any]:
    """Gemma 4's, under the keys that it was released with. transformers saves them again layer by layer."""
    by_layer = text.get("per_layer_config")
    places = [str(place) for place, kind in enumerate(layer_types) if kind == FULL]
    stated = by_layer.items() if isinstance(by_layer, dict) else ()
    own = next((sizes for place, sizes in stated if place.lstrip("0") in places and isinstance(sizes, dict)), {})
    names = {"head_dim": "global_head_dim", "num_key_value_heads": "num_global_key_value_heads"}
    return {released: own[name] for name, released in names.items() if name in own}


def _widest(raw: Any) -> int:
    """A few models give a width for each layer."""
    return max(map(size, raw)) if isinstance(raw, list) and raw else size(raw)


def _pattern(raw: Any) -> list[str]:
    if not isinstance(raw, str) or set(raw) - set(_PATTERN_LETTERS):
        raise ValueError(f"a letter for each layer, out of {''.join(_PATTERN_LETTERS)}")
    return [_PATTERN_LETTERS[letter] for letter in raw]


def _layer_types(get: _Settings, stated: list[str], layers: int) -> tuple[str, ...]:
    if stated:
        if len(stated) < layers:
            raise InputError(f"In {get.name}, layer_types has {len(stated)} entries for {layers} layers.")
        return tuple(FULL if kind == "attention" else kind.lower() for kind in stated[:layers])
    if every := get(size, "full_attention_interval"):
        return tuple(LINEAR if (i + 1) % every else FULL for i in range(layers))
    if get(size, "state_size") and not get(size, "num_attention_heads"):
        return (LINEAR,) * layers
    if not get(whole, "sliding_window") or get(flag, "use_sliding_window") is False:
        return (FULL,) * layers
    if every := get(size, "sliding_window_pattern") or FULL_LAYER_EVERY.get(get(word, "model_type")):
        return tuple(SLIDING if (i + 1) % every else FULL for i in range(layers))
    first = get(whole, "max_window_layers") or 0
    return tuple(SLIDING if i >= first else FULL for i in range(layers))


def _rope_thetas(get: _Settings) -> dict[str, float]:
    theta = get(positive, "rope_parameters.rope_theta", "rope_theta")
    full = get(positive, f"rope_parameters.{FULL}.rope_theta") or theta
    sliding = get(positive, f"rope_parameters.{SLIDING}.rope_theta", "rope_local_base_freq")
    thetas = {FULL: full, SLIDING: sliding} if sliding else {"all": full}
    return {kind: value for kind, value in thetas.items() if value}


def _config_from_tensors(checkpoint: Checkpoint) -> dict[str, Any]:
    """The little that a target's shapes say without its config.json."""
    document: dict[str, Any] = {}
    kinds: dict[int, str] = {}
    for weight in checkpoint.weights:
        part, layer = part_of(weight.name), layer_of(weight.name)
        if part == "embeddings" and weight.shape and len(weight.shape) == 2 and "vocab_size" not in document:
            document["vocab_size"], document["hidden_size"] = weight.shape
        elif part in ("attention", "linear attention") and layer is not None:
            kinds[layer] = FULL if part == "attention" else LINEAR
        elif part == "MLP" and weight.name.endswith("mlp.up_proj.weight") and weight.shape:
            document["intermediate_size"] = weight.shape[0]
    if not kinds or "vocab_size" not in document:
        raise InputError(
            f"{checkpoint.name} has no config.json beside it, and its tensors are not a whole language model's. "
            "Point at the target's folder."
        )
    return document | {"num_hidden_layers": len(kinds), "layer_types": [kinds[i] for i in sorted(kinds)]}
