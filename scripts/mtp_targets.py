"""Random Qwen3.5 targets with an MTP head, since no small released model has one."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

from dflash_core.pair.examples import DEMO_TARGET
from dflash_core.target.layer_types import FULL
from scripts.qwen27b import TEXT_CONFIG

SPOKEN = [64, 65, 66]
NARROW: dict[str, Any] = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "vocab_size": 49152,
    "bos_token_id": None,
    "eos_token_id": None,
}


def speak_three_tokens(model: Any) -> None:
    """Random drafts are then often right."""
    head = model.get_output_embeddings().weight
    spoken = head[SPOKEN] - head[SPOKEN].mean(0)  # They sum to zero, so one of them always leads the silent rest.
    head.zero_()[SPOKEN] = spoken


def add_mtp_head(model: Any, folder: Path) -> None:
    """As Qwen releases it: a full-attention layer and four more tensors, which transformers does not load."""
    hidden, layer = model.config.hidden_size, model.model.layers[model.config.layer_types.index(FULL)]
    shapes = {f"layers.0.{name}": weight.shape for name, weight in layer.state_dict().items()}
    shapes |= {f"{name}.weight": [hidden] for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
    shapes["fc.weight"] = [hidden, 2 * hidden]
    head = {f"mtp.{name}": 0.2 * torch.randn(*shape) for name, shape in shapes.items()}
    stored = {name: weight.clone() for name, weight in load_file(folder / "model.safetensors").items()}
    save_file(stored | head, folder / "model.safetensors", {"format": "pt"})
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"mtp_num_hidden_layers": 1}))


def write_narrow_hybrid(folder: Path) -> None:
    """Qwen3.6-27B's 64 layers, 256 wide, with the demo target's tokenizer."""
    torch.manual_seed(0)
    config = transformers.Qwen3_5TextConfig(**TEXT_CONFIG | NARROW)
    model: Any = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).requires_grad_(False)
    speak_three_tokens(model)
    model.save_pretrained(folder)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(DEMO_TARGET)
    tokenizer.save_pretrained(folder)
    add_mtp_head(model, folder)
