"""Small checkpoints with real headers. Their weights are holes in a sparse file."""

import json

from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.pair.examples import open_example
from dflash_core.store.home import data_folder
from scripts.listings import finite_bytes, write_listing

HIDDEN, MLP, VOCABULARY, TARGET_LAYERS = 64, 96, 1000, 12
EOS, TURN, THINK, SPARE, PADDING_ROW = 980, 981, 982, 983, 984


def header_bytes(header):
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def write_tensors(path, tensors, metadata=None):
    """Each tensor is a shape, or a dtype and a shape."""
    typed = {name: tensor if isinstance(tensor, tuple) else ("BF16", tensor) for name, tensor in tensors.items()}
    write_listing(path, (TensorInfo(name, dtype, tuple(shape)) for name, (dtype, shape) in typed.items()), metadata)
    return path


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2))
    return path


def write_shards(folder, tensors, count=2, index=True):
    names, weight_map = list(tensors), {}
    for i in range(count):
        shard = f"model-{i + 1:05}-of-{count:05}.safetensors"
        write_tensors(folder / shard, {name: tensors[name] for name in names[i::count]})
        weight_map |= dict.fromkeys(names[i::count], shard)
    if index:
        write_json(folder / "model.safetensors.index.json", {"weight_map": weight_map})
    return folder


def layer_shapes(layers, heads, kv_heads, dim, hidden=HIDDEN, prefix=""):
    modules = {
        "input_layernorm": [hidden],
        "post_attention_layernorm": [hidden],
        "self_attn.q_proj": [heads * dim, hidden],
        "self_attn.k_proj": [kv_heads * dim, hidden],
        "self_attn.v_proj": [kv_heads * dim, hidden],
        "self_attn.o_proj": [hidden, heads * dim],
        "self_attn.q_norm": [dim],
        "self_attn.k_norm": [dim],
        "mlp.gate_proj": [MLP, hidden],
        "mlp.up_proj": [MLP, hidden],
        "mlp.down_proj": [hidden, MLP],
    }
    return {f"{prefix}layers.{i}.{name}.weight": shape for i in range(layers) for name, shape in modules.items()}


def drafter_shapes(layers=2, taps=3, heads=(8, 2, 16), hidden=HIDDEN):
    top = {"fc.weight": [hidden, taps * hidden], "hidden_norm.weight": [hidden], "norm.weight": [hidden]}
    return top | layer_shapes(layers, *heads, hidden)


def target_shapes():
    top = {"model.embed_tokens.weight": [VOCABULARY, HIDDEN], "lm_head.weight": [VOCABULARY, HIDDEN]}
    return top | layer_shapes(TARGET_LAYERS, 4, 1, 32, prefix="model.")


def target_config(**changes):
    return {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "dtype": "bfloat16",
        "hidden_size": HIDDEN,
        "intermediate_size": MLP,
        "num_hidden_layers": TARGET_LAYERS,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "vocab_size": VOCABULARY,
        "rope_theta": 5_000_000,
        "rms_norm_eps": 1e-5,
        "max_position_embeddings": 4096,
        "eos_token_id": EOS,
    } | changes


def make_drafter(folder, tensors=None):
    return write_tensors(folder / "model.safetensors", tensors or drafter_shapes())


def make_target(folder, tensors=None, **changes):
    write_tensors(folder / "model.safetensors", tensors or target_shapes())
    write_json(folder / "config.json", target_config(**changes))
    named = {EOS: "<|end|>", TURN: "<|turn|>", THINK: "<think>", SPARE: "<|box|>"}
    added = {str(i): {"content": text, "special": i != THINK} for i, text in named.items()}
    settings = {"added_tokens_decoder": added, "eos_token": "<|end|>", "chat_template": "<|turn|>{{ text }}<|end|>"}
    write_json(folder / "tokenizer_config.json", settings)
    return folder


def write_example(location, folder):
    example = open_example(location)
    write_listing(folder / "model.safetensors", example.tensors)
    if example.config:
        write_json(folder / "config.json", example.config.content)
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def trained_drafter(path):
    """With random weights, so that it differs from any other."""
    blank = write_tensors(path, drafter_shapes()).read_bytes()
    start = 8 + int.from_bytes(blank[:8], "little")
    path.write_bytes(blank[:start] + finite_bytes(len(blank) - start))
    return path


def write_trace(number, size_bytes=300):
    """A file with the name and the header of a prompt's trace."""
    path = data_folder("traces", "0" * 24) / f"{number:024}.safetensors"
    header = {"__metadata__": {"prompt_length": "1"}, "tokens": {"dtype": "I64", "shape": [2], "data_offsets": [0, 16]}}
    path.write_bytes(header_bytes(header).ljust(size_bytes, b"\0"))
    return path


def mode_of(path):
    return path.stat().st_mode & 0o777
