"""Run by vLLM's interpreter with a hybrid target's config.json and a drafter's: vLLM's own sizing of its cache.

Prints, for each [context length, drafts] or [context length, 1, extracted layers] on standard input, the bytes that
vLLM reckons for one request. No model is built: each layer's spec is made from the configs as vLLM's layers make
theirs, and the rest is vLLM's own code.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.models.qwen3_next import Qwen3NextForCausalLM as Model
from vllm.platforms.interface import Platform
from vllm.v1.attention.backend import AttentionBackend, MultipleOf
from vllm.v1.core import kv_cache_utils
from vllm.v1.kv_cache_interface import FullAttentionSpec, HiddenStateCacheSpec, MambaSpec, SlidingWindowSpec

POOL_BYTES = 2**42


class GpuBackend(AttentionBackend):
    """FlashAttention takes any block of a multiple of 16 tokens."""

    @staticmethod
    def get_supported_kernel_block_sizes(*_):
        return [MultipleOf(16)]


def request_bytes(target, drafter, context_length, drafts, extracted=0):
    # The CPU build refuses a drafter with both kinds of layer. Any method makes it keep a state for each draft.
    config = EngineArgs(
        model=target,
        skip_tokenizer_init=True,
        mamba_ssm_cache_dtype=json.loads(Path(target, "config.json").read_text())["mamba_ssm_dtype"],
        enable_prefix_caching=False,
        max_model_len=context_length,
        max_num_batched_tokens=8192,
        max_num_seqs=16,
        block_size=16,
        speculative_config={"method": "ngram", "num_speculative_tokens": drafts},
    ).create_engine_config()
    config.scheduler_config.async_scheduling = True  # As on a GPU.
    cache, text = config.cache_config, config.model_config.hf_text_config
    cache.kv_cache_layout = "LBNHC"
    Platform._align_hybrid_block_size(config, GpuBackend)

    def attention(sizes, window=None):
        shape = {"num_kv_heads": sizes["num_key_value_heads"], "head_size": sizes["head_dim"]}
        shape |= {"block_size": cache.block_size, "dtype": torch.bfloat16}
        return SlidingWindowSpec(**shape, sliding_window=window) if window else FullAttentionSpec(**shape)

    state = MambaSpec(
        shapes=Model.get_mamba_state_shape_from_config(config),
        dtypes=Model.get_mamba_state_dtype_from_config(config),
        block_size=cache.mamba_block_size,
        page_size_padded=cache.mamba_page_size_padded,
        mamba_cache_mode=cache.mamba_cache_mode,
        num_speculative_blocks=config.num_speculative_tokens,
    )
    specs = [state if kind == "linear_attention" else attention(text.to_dict()) for kind in text.layer_types]
    if extracted:
        sizes = {"num_kv_heads": extracted, "head_size": text.hidden_size}
        specs.append(HiddenStateCacheSpec(block_size=cache.block_size, dtype=torch.bfloat16, **sizes))
    else:
        specs += [
            attention(drafter, drafter["sliding_window"] * ("sliding" in kind)) for kind in drafter["layer_types"]
        ]
    with set_current_vllm_config(config):
        named = {f"model.layers.{i}.attn": spec for i, spec in enumerate(specs)}
        (pool,) = kv_cache_utils.get_kv_cache_configs(config, [named], [POOL_BYTES])
        return POOL_BYTES / kv_cache_utils.get_max_concurrency_for_kv_cache_config(config, pool)


if __name__ == "__main__":
    drafter_config = json.loads(Path(sys.argv[2]).read_text())
    # Its Qwen3.5 module needs torchvision, which this build lacks. Qwen3-Next has the same layers and the same sizing.
    as_next = {"architectures": ["Qwen3NextForCausalLM"], "model_type": "qwen3_next"}
    text_config = json.loads(Path(sys.argv[1]).read_text())["text_config"] | as_next
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(text_config))
        print(json.dumps([request_bytes(folder, drafter_config, *case) for case in json.load(sys.stdin)]))
