"""GGUF files for tests, made and changed with llama.cpp's own package, and a real llama.cpp to run them."""

import json
import shlex
import sys

import gguf
import numpy as np
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from dflash_core.api import export_drafter, generate_config, open_pair
from scripts.gguf_targets import write_out, write_target
from scripts.mtp_targets import add_mtp_head, speak_three_tokens
from tests.conftest import ROOT
from tests.support.tiny import FAMILIES, random_weights, tiny_spec

LLAMA_SERVER = ["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "scripts.llama_server", "-t", "1"]
COMMAND = {"DFLASH_LENS_LLAMACPP_COMMAND": shlex.join(LLAMA_SERVER)}
HIDDEN, VOCABULARY, END, MASK = 64, 320, 257, 259
SIZES = {"hidden_size": HIDDEN, "vocab_size": VOCABULARY, "head_dim": 32, "intermediate_size": 64}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.5,
        "mrope_section": [4, 2, 2],
    },
}
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m['content'] }}<|im_end|>{% endfor %}<|im_start|>"
DFLASH2 = {"conv_kernel_size": 2, "conv_group_size": 16, "selector_rank": 32, "selector_top_k": 4}


def save_byte_tokenizer(folder):
    vocabulary = {text: i for i, text in enumerate([*sorted(pre_tokenizers.ByteLevel.alphabet()), "~~"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("~", "~")]))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_end|>", "<|im_start|>", "<|spare|>"])
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|im_end|>")
    wrapped.chat_template = TEMPLATE
    wrapped.save_pretrained(folder)


def tiny_target(folder, family="llama", mtp=False, **options):
    """Saved in `folder`, and as the GGUF that is returned. It speaks three tokens, so random drafts are often right."""
    name, settings = (FAMILIES | {"qwen2": ("Qwen2ForCausalLM", FAMILIES["llama"][1])})[family]
    settings = settings | SIZES | (HYBRID if "3.5" in family else {}) | {"eos_token_id": END, "norm_topk_prob": True}
    torch.manual_seed(3)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**settings | ({"head_dim": 16} if family == "qwen2" else {}))).requires_grad_(False)
    model.get_input_embeddings().weight.mul_(8)
    if mtp:
        model.model.norm.weight.normal_(std=0.5)  # Or it would not show whether the head reads the state after it.
    speak_three_tokens(model)
    model.save_pretrained(folder)
    save_byte_tokenizer(folder)
    if mtp:
        add_mtp_head(model, folder)
    return write_target(folder, folder.with_suffix(".gguf"), "gpt-2", **options)


def tiny_drafter(folder, target, dtype=torch.float32, extra=None, settings=None, **changes):
    """A folder with random weights and a config."""
    spec = tiny_spec(**SIZES | {"mask_token_id": MASK} | changes)
    folder.mkdir(parents=True)
    weights = {name: weight.to(dtype) for name, weight in random_weights(spec).items()}
    save_file(weights | (extra or {}), folder / "model.safetensors")
    hidden = ("target_layer_ids", "mask_token_id", "block_size", "layer_types", "sliding_window", "is_causal", *changes)
    values = json.loads(json.dumps({name: getattr(spec, name) for name in hidden})) | (settings or {})
    (folder / "config.json").write_text(generate_config(open_pair(str(folder), str(target))).with_values(values).text)
    return folder


def exported(drafter, target, path, kind=None):
    pair = open_pair(str(drafter), str(target))
    return export_drafter(pair, generate_config(pair), path, format="gguf", gguf_type=kind)


def own_head(rows=(5, 6, 64, 65, 66, 300)):
    """The tensors of a drafter's own, reduced head."""
    ids = torch.tensor(rows)
    head = torch.randn(len(ids), HIDDEN, generator=torch.Generator().manual_seed(0))
    is_drafted = torch.isin(torch.arange(VOCABULARY), ids)
    return {"lm_head.weight": head, "d2t": ids - torch.arange(len(ids)), "t2d": is_drafted}


def rewritten(source, path, values=None, tensors=None, keep_record=False, **options):
    """A copy as another tool would write it. None removes a key or tensor, and a pair is a value with its type."""
    reader, values = gguf.GGUFReader(source), values or {}
    architecture = values.get("general.architecture") or reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, field in reader.fields.items():
        is_ours = key.startswith("dflash_lens.") and not keep_record
        if not (is_ours or key.startswith("GGUF.") or key == "general.architecture" or key in values):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    for key, value in values.items():
        if isinstance(value, tuple):
            writer.add_key_value(key, value[0], gguf.GGUFValueType[value[1]])
        elif value is not None and key != "general.architecture":
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
    stored = {tensor.name: (tensor.data, tensor.tensor_type) for tensor in reader.tensors}
    for name, tensor in (stored | (tensors or {})).items():
        if tensor is not None:
            data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
            writer.add_tensor(name, np.array(data), raw_dtype=kind)
    return write_out(writer, path)


def stored_tensors(path):
    return {t.name: (t.tensor_type.name, t.data.tobytes()) for t in gguf.GGUFReader(path).tensors}


def as_a_fork_writes(source, path):
    """Under the names of the forks that had DFlash before llama.cpp did. Their layer ids are config.json's."""
    reader, theirs = gguf.GGUFReader(source), "dflash-draft"
    stored = {key: field.contents() for key, field in reader.fields.items() if key.startswith("dflash.")}
    values = dict.fromkeys([*stored, "tokenizer.ggml.mask_token_id"]) | {"general.architecture": theirs}
    values[f"{theirs}.dflash.mask_token_id"] = reader.fields["tokenizer.ggml.mask_token_id"].contents()
    values[f"{theirs}.dflash.target_layer_ids"] = [layer - 1 for layer in stored.pop("dflash.target_layers")]
    values[f"{theirs}.dflash.block_size"] = stored.pop("dflash.block_size")
    values |= {key.replace("dflash", theirs): value for key, value in stored.items()}
    renames = {"fc.": "dflash_fc.", "enc.output_norm.": "dflash_hidden_norm.", "ffn_norm.": "post_attention_norm."}
    tensors = {}
    for tensor in reader.tensors:
        for old, new in renames.items():
            if old in tensor.name:
                tensors |= {tensor.name: None, tensor.name.replace(old, new): tensor.data}
    return rewritten(source, path, values, tensors)
