"""Qwen3.6-27B as a full-size GGUF with a tokenizer of the real size. Only its header takes disk space."""

import os
from pathlib import Path

import gguf
import numpy as np
import transformers

from dflash_core.checkpoint.formats.gguf import padded
from dflash_core.pair.examples import LAYERS, SHAPES_TARGET, VOCABULARY, open_example
from scripts.gguf_targets import add_sizes
from scripts.qwen27b import TEXT_CONFIG

MERGES, FIRST_SPECIAL, FIRST_UNUSED = 247_587, 248_044, 248_077
_MTP = {"fc": "eh_proj", "pre_fc_norm_embedding": "enorm", "pre_fc_norm_hidden": "hnorm", "norm": "shared_head_norm"}
MTP_NAMES = {f"mtp.{usual}.weight": f"blk.{LAYERS}.nextn.{own}.weight" for usual, own in _MTP.items()}


def write_27b(path: Path, matrices: gguf.GGMLQuantizationType = gguf.GGMLQuantizationType.Q4_K) -> Path:
    writer = gguf.GGUFWriter(path, "qwen35")
    add_sizes(writer, transformers.Qwen3_5TextConfig(**TEXT_CONFIG), mtp_layers=1)
    kinds = [gguf.TokenType.NORMAL] * FIRST_SPECIAL + [gguf.TokenType.CONTROL] * (FIRST_UNUSED - FIRST_SPECIAL)
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list([f"Ġw{i:06}" for i in range(VOCABULARY)])
    writer.add_token_types(kinds + [gguf.TokenType.UNUSED] * (VOCABULARY - FIRST_UNUSED))
    writer.add_token_merges([f"Ġw{i // 1000:03} {i % 1000:03}" for i in range(MERGES)])
    writer.add_eos_token_id(FIRST_SPECIAL)
    names, data_bytes = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN35, LAYERS + 1), 0
    for tensor in (each for each in open_example(SHAPES_TARGET).tensors if ".visual." not in each.name):
        shape = tuple(size for size in tensor.shape if size > 1)
        kind = matrices if len(tensor.shape) == 2 else gguf.GGMLQuantizationType.F32
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        size_bytes = tensor.elements // block_values * block_bytes
        name = MTP_NAMES.get(tensor.name) or str(
            names.get_name(_as_the_converter_names(tensor.name), (".weight", ".bias"))
        )
        writer.add_tensor_info(name, shape, np.dtype(np.float32), size_bytes, kind)
        data_bytes += padded(size_bytes)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, padded(path.stat().st_size) + data_bytes)
    return path


def _as_the_converter_names(name: str) -> str:
    """The MTP head becomes one more layer."""
    plain = name.replace("mtp.layers.0", f"model.layers.{LAYERS}").replace("language_model.", "")
    return plain.replace("dt_bias", "dt_proj.bias")
