"""Tiny transformers targets and drafters with random weights, built on the spot."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from dflash_core.api import open_pair
from dflash_core.decode.drafters.dflash import Drafter
from dflash_core.decode.generate import Decoder
from dflash_core.decode.load_drafter import build_proposer
from dflash_core.decode.target import TargetModel
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.runs.request import Sampling
from dflash_core.target.layer_types import FULL, LINEAR, SLIDING
from tests.support.files import write_json

HIDDEN, VOCABULARY, WINDOW, BLOCK = 32, 97, 6, 5
GREEDY = Sampling()
FP8_BLOCK, FP8_MOST = 16, 448
BLOCK_FP8 = {"quant_method": "fp8", "weight_block_size": [FP8_BLOCK, FP8_BLOCK], "activation_scheme": "dynamic"}
SIZES = {
    "hidden_size": HIDDEN,
    "intermediate_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": VOCABULARY,
    "initializer_range": 0.25,  # Large enough that the output depends on the whole context.
    "tie_word_embeddings": False,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
WINDOWED = {"sliding_window": WINDOW, "layer_types": [SLIDING, FULL, SLIDING, FULL]}
HYBRID = SIZES | {
    "layer_types": [LINEAR, LINEAR, FULL, LINEAR],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.5,
        "mrope_section": [2, 1, 1],
    },
}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": HIDDEN}
ATTENTION_FAMILIES = {
    "llama": ("LlamaForCausalLM", SIZES),
    "qwen3": ("Qwen3ForCausalLM", SIZES),
    "qwen3 moe": ("Qwen3MoeForCausalLM", SIZES | EXPERTS),
    "mistral, all sliding": ("MistralForCausalLM", SIZES | {"sliding_window": WINDOW}),
    "gemma2": ("Gemma2ForCausalLM", SIZES | WINDOWED),
    "gemma3": ("Gemma3ForCausalLM", SIZES | WINDOWED),
    "gpt-oss": ("GptOssForCausalLM", SIZES | WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 2}),
}
HYBRID_FAMILIES = {
    "qwen3.5": ("Qwen3_5ForCausalLM", HYBRID),
    "qwen3.5 moe": ("Qwen3_5MoeForCausalLM", HYBRID | EXPERTS | {"shared_expert_intermediate_size": 16}),
    "qwen3.5 multimodal": ("Qwen3_5ForConditionalGeneration", {"text_config": HYBRID, "vision_config": VISION}),
}
FAMILIES = ATTENTION_FAMILIES | HYBRID_FAMILIES
BY_TRANSFORMERS = ", by transformers"
PASSES = [*FAMILIES, f"qwen3{BY_TRANSFORMERS}", f"qwen3.5{BY_TRANSFORMERS}"]
"""Each family, and two that have our own pass also without it, as on several cards."""


def tiny_model(family="llama", **changes):
    name, settings = FAMILIES[family]
    torch.manual_seed(3)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**settings | changes)).eval().requires_grad_(False)
    model.get_input_embeddings().weight.mul_(8)  # Or the context drowns the last token, and answers repeat one word.
    return model


def tiny_target_model(name, *arguments):
    """By one of the names in PASSES."""
    target = TargetModel(tiny_model(name.removesuffix(BY_TRANSFORMERS)), *arguments)
    if name.endswith(BY_TRANSFORMERS):
        target.why_not_fused = "a test says so"
    return target


def tiny_spec(**changes):
    settings = {
        "hidden_size": HIDDEN,
        "intermediate_size": 40,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e4,
        "max_position_embeddings": 256,
        "layer_types": (FULL, FULL),
        "target_layer_ids": (0, 2),
        "mask_token_id": 3,
        "block_size": BLOCK,
        "vocab_size": VOCABULARY,
    }
    return DrafterSpec(**settings | changes)


def random_weights(spec, seed=1):
    generator = torch.Generator().manual_seed(seed)
    return {
        name: torch.randn(weight.shape, generator=generator) * 0.2 + ("norm" in name)
        for name, weight in Drafter(spec).state_dict().items()
    }


def tiny_proposer(target, spec=None, weights=None):
    spec = spec or tiny_spec()
    return build_proposer(spec, weights or random_weights(spec), target.embedding, target.model.get_output_embeddings())


def generated(model, prompt, limit, **options):
    """What transformers' own greedy decoding gives."""
    tokens = torch.tensor([prompt])
    ones = torch.ones_like(tokens)
    out = model.generate(tokens, attention_mask=ones, max_new_tokens=limit, do_sample=False, pad_token_id=0, **options)
    return out[0, len(prompt) :].tolist()


def decoded(target, prompt, limit, speculation=None, sampling=GREEDY):
    return [token for step in Decoder(target, prompt, limit, sampling, speculation).steps() for token in step.tokens]


def save_target(model, folder):
    """With a tokenizer whose words are the numbers of its tokens, and no chat template."""
    words = Tokenizer(models.WordLevel({str(token): token for token in range(VOCABULARY)}, unk_token="0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    model.save_pretrained(folder)
    return folder


def tiny_pair(folder, family):
    """A bare drafter and its target, as files."""
    save_file(random_weights(tiny_spec()), drafter := folder / "drafter.safetensors")
    return open_pair(str(drafter), str(save_target(tiny_model(family), folder / "target")))


def store_in_fp8(folder, settings, scale_name="weight_scale"):
    """Stores each MLP weight in FP8, with a scale for each block. Returns the weights that those stand for."""
    weights, meant = {name: w.clone() for name, w in load_file(folder / "model.safetensors").items()}, {}
    for name in [name for name in weights if ".mlp." in name and "visual" not in name]:
        blocks = weights[name].unflatten(1, (-1, FP8_BLOCK)).unflatten(0, (-1, FP8_BLOCK))
        scales = blocks.abs().amax((1, 3), keepdim=True) / FP8_MOST
        stored = (blocks / scales).to(torch.float8_e4m3fn)
        meant[name] = (stored.float() * scales).view_as(weights[name])
        weights |= {name: stored.view_as(weights[name]), name.replace("weight", scale_name): scales[:, 0, :, 0]}
    save_file(weights, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    write_json(folder / "config.json", config | ({"quantization_config": settings} if settings else {}))
    return meant
