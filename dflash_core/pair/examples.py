"""The two pairs that come with the product."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dflash_core.checkpoint.assemble import assemble
from dflash_core.checkpoint.files import Files, LocalFiles, Progress
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.tensors import Header, TensorInfo
from dflash_core.errors import InputError
from dflash_core.families.base.proof import Shape
from dflash_core.families.dflash.tensors import expected_shapes
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.target.layer_types import FULL, LINEAR

DEMO_FOLDER = Path(__file__).parent / "demo"
DEMO_PROMPTS = DEMO_FOLDER / "prompts.jsonl"
DEMO_DRAFTER = "example:demo"
DEMO_TARGET = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPES_DRAFTER = "example:qwen3.6-27b-drafter"
SHAPES_TARGET = "example:qwen3.6-27b"
EXAMPLE_NAMES = {
    DEMO_DRAFTER: "Demo drafter",
    SHAPES_DRAFTER: "Qwen3.6-27B drafter (shapes only, no weights)",
    SHAPES_TARGET: "Qwen3.6-27B (shapes only, no weights)",
}
DEMO_CAVEAT = (
    "The demo drafter is a small demonstration. It was trained on a few kinds of prompt (short Python functions, "
    "word sums and one-line questions), and does poorly on any others."
)
NO_WEIGHTS = "This example is shapes only: it has no weights, so nothing can be run on it. The demo pair can."

HIDDEN, MLP, VOCABULARY, LAYERS = 5120, 17408, 248320, 64
HEADS, KV_HEADS, HEAD_DIM = 24, 4, 256
LINEAR_KEY_HEADS, LINEAR_VALUE_HEADS, LINEAR_HEAD_DIM, LINEAR_KERNEL = 16, 48, 128, 4
VISION_HIDDEN, VISION_MLP, VISION_LAYERS, VISION_POSITIONS, PATCH = 1152, 4304, 27, 2304, 16
LAYER_TYPES = [LINEAR if (i + 1) % 4 else FULL for i in range(LAYERS)]


class NoFiles(Files):
    @property
    def sizes(self) -> Mapping[str, int]:
        return {}

    def read(self, name: str, start: int, length: int) -> bytes:
        raise InputError(NO_WEIGHTS)

    def unavailable(self, names: list[str]) -> str:
        return NO_WEIGHTS

    def fetch(self, names: list[str], progress: Progress) -> Path:
        raise InputError(NO_WEIGHTS)


def open_example(location: str) -> Checkpoint:
    if location == DEMO_DRAFTER:
        return assemble(LocalFiles(DEMO_FOLDER), location, EXAMPLE_NAMES[location])
    if location == SHAPES_DRAFTER:
        sizes = {"hidden_size": HIDDEN, "intermediate_size": MLP, "num_hidden_layers": 5}
        heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
        return _shapes_only(location, expected_shapes(sizes | heads, taps=5), None)
    if location == SHAPES_TARGET:
        return _shapes_only(location, _target_shapes(), JsonFile("config.json", _target_config()))
    known = json.dumps([DEMO_DRAFTER, SHAPES_DRAFTER, SHAPES_TARGET])
    raise InputError(f"There is no {location}. The examples are {known}.")


def is_demo(checkpoint: Checkpoint) -> bool:
    """The demo drafter, or a copy of it in any format."""
    return checkpoint.shapes == open_example(DEMO_DRAFTER).shapes


def _shapes_only(location: str, shapes: dict[str, Shape], config: JsonFile | None) -> Checkpoint:
    tensors = tuple(TensorInfo(tensor, "BF16", shape) for tensor, shape in shapes.items())
    header = Header("model.safetensors", sum(t.size_bytes for t in tensors), 0, tensors, {}, None)
    return Checkpoint(location, EXAMPLE_NAMES[location], NoFiles(), (header,), config)


def _target_config() -> dict[str, Any]:
    return {
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "model_type": "qwen3_5",
        "text_config": {
            "model_type": "qwen3_5_text",
            "dtype": "bfloat16",
            "hidden_size": HIDDEN,
            "intermediate_size": MLP,
            "vocab_size": VOCABULARY,
            "num_hidden_layers": LAYERS,
            "layer_types": LAYER_TYPES,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KV_HEADS,
            "head_dim": HEAD_DIM,
            "attn_output_gate": True,
            "linear_num_key_heads": LINEAR_KEY_HEADS,
            "linear_num_value_heads": LINEAR_VALUE_HEADS,
            "linear_key_head_dim": LINEAR_HEAD_DIM,
            "linear_value_head_dim": LINEAR_HEAD_DIM,
            "linear_conv_kernel_dim": LINEAR_KERNEL,
            "mamba_ssm_dtype": "float32",
            "rope_parameters": {"rope_type": "default", "rope_theta": 10_000_000, "partial_rotary_factor": 0.25},
            "max_position_embeddings": 262144,
            "rms_norm_eps": 1e-6,
            "tie_word_embeddings": False,
            "eos_token_id": 248044,
            "mtp_num_hidden_layers": 1,
        },
    }


def _under(prefix: str, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def _decoder_layer(kind: str) -> dict[str, Shape]:
    sizes = {"hidden_size": HIDDEN, "intermediate_size": MLP, "num_hidden_layers": 1}
    heads = {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS, "head_dim": HEAD_DIM}
    like_qwen3 = expected_shapes(sizes | heads, taps=1)
    layer = {name.removeprefix("layers.0."): shape for name, shape in like_qwen3.items() if name.startswith("layers.")}
    if kind == FULL:
        return layer | {"self_attn.q_proj.weight": (2 * HEADS * HEAD_DIM, HIDDEN)}  # The second half is a gate.
    values = LINEAR_VALUE_HEADS * LINEAR_HEAD_DIM
    mixed = 2 * LINEAR_KEY_HEADS * LINEAR_HEAD_DIM + values
    delta_net: dict[str, Shape] = {
        "in_proj_qkv.weight": (mixed, HIDDEN),
        "in_proj_z.weight": (values, HIDDEN),
        "in_proj_a.weight": (LINEAR_VALUE_HEADS, HIDDEN),
        "in_proj_b.weight": (LINEAR_VALUE_HEADS, HIDDEN),
        "conv1d.weight": (mixed, 1, LINEAR_KERNEL),
        "A_log": (LINEAR_VALUE_HEADS,),
        "dt_bias": (LINEAR_VALUE_HEADS,),
        "norm.weight": (LINEAR_HEAD_DIM,),
        "out_proj.weight": (HIDDEN, values),
    }
    return {name: s for name, s in layer.items() if "self_attn" not in name} | _under("linear_attn", delta_net)


def _vision_shapes() -> dict[str, Shape]:
    width, merged = VISION_HIDDEN, 4 * VISION_HIDDEN
    block: dict[str, Shape] = {
        "norm1": (width,),
        "attn.qkv": (3 * width, width),
        "attn.proj": (width, width),
        "norm2": (width,),
        "mlp.linear_fc1": (VISION_MLP, width),
        "mlp.linear_fc2": (width, VISION_MLP),
    }
    modules: dict[str, Shape] = {"patch_embed.proj": (width, 3, 2, PATCH, PATCH)}
    for i in range(VISION_LAYERS):
        modules |= _under(f"blocks.{i}", block)
    modules |= _under("merger", {"norm": (width,), "linear_fc1": (merged, merged), "linear_fc2": (HIDDEN, merged)})
    shapes: dict[str, Shape] = {"pos_embed.weight": (VISION_POSITIONS, width)}
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def _target_shapes() -> dict[str, Shape]:
    text: dict[str, Shape] = {"embed_tokens.weight": (VOCABULARY, HIDDEN), "norm.weight": (HIDDEN,)}
    for i, kind in enumerate(LAYER_TYPES):
        text |= _under(f"layers.{i}", _decoder_layer(kind))
    mtp: dict[str, Shape] = {"fc.weight": (HIDDEN, 2 * HIDDEN), **_under("layers.0", _decoder_layer(FULL))}
    mtp |= {f"{name}.weight": (HIDDEN,) for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")}
    head: dict[str, Shape] = {"lm_head.weight": (VOCABULARY, HIDDEN)}
    return _under("model.language_model", text) | head | _under("model.visual", _vision_shapes()) | _under("mtp", mtp)
