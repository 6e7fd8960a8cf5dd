"""A transformers target as a GGUF, for the tests and benchmarks. Users convert theirs with llama.cpp's own script.

python -m scripts.gguf_targets TARGET OUT.gguf

It knows Llama, Qwen2, Qwen3 and Qwen3.5, and writes F32 through the gguf package's own names and writer.
"""

import sys
from pathlib import Path
from typing import Any

import gguf
import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from dflash_core.checkpoint.files import no_progress
from dflash_core.pair.pair import open_model

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE,
    "qwen3_5_text": gguf.MODEL_ARCH.QWEN35,
    "qwen3_5_moe_text": gguf.MODEL_ARCH.QWEN35MOE,
}
MTP_NAMES = {
    "fc.weight": "eh_proj.weight",
    "pre_fc_norm_embedding.weight": "enorm.weight",
    "pre_fc_norm_hidden.weight": "hnorm.weight",
    "norm.weight": "shared_head_norm.weight",
}


def write_target(folder: Path, path: Path, pre_tokenizer: str = "smollm", tensors_a_part: int = 0) -> Path:
    """Returns the file, or the first part if it is split."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    config, architecture = model.config, ARCHITECTURES[model.config.model_type]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture], split_max_tensors=tensors_a_part)
    head = _mtp_tensors(folder, config.num_hidden_layers)
    add_sizes(writer, config, mtp_layers=int(bool(head)))
    _add_tokenizer(writer, folder, config.vocab_size, pre_tokenizer)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers + 1)
    for name, weight in (*model.named_parameters(), *head.items()):
        for usual, stored in _as_llama_cpp_keeps(name, weight.detach(), config).items():
            writer.add_tensor(names.get_name(usual, (".weight", ".bias")) or usual, stored.contiguous().numpy())
    return write_out(writer, path)


def _mtp_tensors(folder: Path, layer: int) -> dict[str, Tensor]:
    """transformers does not load the MTP head. llama.cpp keeps it as one more layer."""
    found = {}
    for file in folder.glob("*.safetensors"):
        for name, weight in load_file(file).items():
            if name.startswith("mtp."):
                part = name.removeprefix("mtp.").removeprefix("layers.0.")
                own = f"blk.{layer}.nextn.{MTP_NAMES[part]}" if part in MTP_NAMES else f"model.layers.{layer}.{part}"
                found[own] = weight.float()
    return found


def write_out(writer: gguf.GGUFWriter, path: Path) -> Path:
    """Writes all that was added and closes the writer. Returns the file, or the first part if it is split."""
    first = writer.format_shard_names(path)[0]
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return first


def add_sizes(writer: gguf.GGUFWriter, config: Any, mtp_layers: int = 0) -> None:
    rope, head = config.rope_parameters, _head_dim(config)
    writer.add_block_count(config.num_hidden_layers + mtp_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(head * rope.get("partial_rotary_factor", 1)))
    if mtp_layers:
        writer.add_nextn_predict_layers(mtp_layers)
    if hasattr(config, "intermediate_size"):
        writer.add_feed_forward_length(config.intermediate_size)
    if "moe" in config.model_type:
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)
    if hasattr(config, "shared_expert_intermediate_size"):
        writer.add_expert_shared_feed_forward_length(config.shared_expert_intermediate_size)
    if config.model_type.startswith("qwen3_5"):
        writer.add_rope_dimension_sections([*rope.get("mrope_section", [11, 11, 10]), 0])
        writer.add_full_attention_interval(config.layer_types.index("full_attention") + 1)
        writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
        writer.add_ssm_state_size(config.linear_key_head_dim)
        writer.add_ssm_group_count(config.linear_num_key_heads)
        writer.add_ssm_time_step_rank(config.linear_num_value_heads)
        writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)


def _head_dim(config: Any) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, rows: int, pre_tokenizer: str) -> None:
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    texts = {number: text for text, number in tokenizer.get_vocab().items()}
    kinds = dict.fromkeys(texts, gguf.TokenType.NORMAL)
    kinds |= dict.fromkeys(tokenizer.added_tokens_decoder, gguf.TokenType.CONTROL)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list([texts.get(i, f"[PAD{i}]") for i in range(rows)])
    writer.add_token_types([kinds.get(i, gguf.TokenType.UNUSED) for i in range(rows)])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _as_llama_cpp_keeps(name: str, weight: Tensor, config: Any) -> dict[str, Tensor]:
    if config.model_type == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
        halves = weight.view(-1, 2, _head_dim(config) // 2, weight.shape[1])
        return {name: halves.transpose(1, 2).reshape(weight.shape)}  # Its RoPE pairs neighbours here, not halves.
    if name.endswith("experts.gate_up_proj"):
        parts = zip(("gate", "up"), weight.chunk(2, dim=1), strict=True)
        return {name.replace("gate_up_proj", f"{part}_proj.weight"): each for part, each in parts}
    if name.endswith("experts.down_proj"):
        return {f"{name}.weight": weight}
    if config.model_type.startswith("qwen3_5") and "linear_attn" in name:
        return _recurrent_tensor(name, weight, config)
    is_centred_on_zero = config.model_type.startswith("qwen3_5") and name.endswith("norm.weight")
    return {name: weight + 1 if is_centred_on_zero else weight}


def _recurrent_tensor(name: str, weight: Tensor, config: Any) -> dict[str, Tensor]:
    """transformers keeps the value heads of one key head together. llama.cpp takes one of each key head in turn."""
    key_heads, value_heads = config.linear_num_key_heads, config.linear_num_value_heads
    keys_and_queries = 2 * key_heads * config.linear_key_head_dim

    def in_turn(values: Tensor) -> Tensor:
        return values.reshape(key_heads, value_heads // key_heads, -1).transpose(0, 1).reshape(values.shape)

    if name.endswith(("in_proj_qkv.weight", "conv1d.weight")):
        return {name: torch.cat([weight[:keys_and_queries], in_turn(weight[keys_and_queries:])]).squeeze(1)}
    if name.endswith("out_proj.weight"):
        return {name: in_turn(weight.T).T}
    if name.endswith("norm.weight"):
        return {name: weight}
    return {name.replace("dt_bias", "dt_proj.bias"): in_turn(-weight.exp() if name.endswith("A_log") else weight)}


if __name__ == "__main__":
    write_target(open_model(sys.argv[1]).fetch(no_progress), Path(sys.argv[2]))
