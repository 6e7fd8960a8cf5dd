"""What each of a target's layers keeps for a request: keys and values, or a recurrent state."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from dflash_core.hardware.plan.weights import stated_size
from dflash_core.target.gguf_config import KV_HEADS_BY_LAYER
from dflash_core.target.layer_types import FULL, LINEAR, SLIDING
from dflash_core.target.target import Target

# Keys of configs whose layers keep something that the arithmetic here does not model.
_OTHER_STATE = re.compile(
    r"mamba_(?!ssm_dtype).*|ssm_.*|state_size|hybrid_.*_pattern|linear_attn_config|attn_layer_period|full_attn_idxs|"
    r"index_topk|attention_chunk_size|compress_ratios"
)


@dataclass(frozen=True)
class AttentionCache:
    kv_heads: int
    values_per_head: int
    """For one token: its key and its value, or the latent that stands for both."""
    window: int | None = None
    is_shared: bool = False
    """It reads an earlier layer's keys and values, and keeps none."""

    def values_per_token(self, gpus: int = 1) -> int:
        """The values on each of `gpus` cards. Heads are split among them, or copied if there are too few."""
        return 0 if self.is_shared else -(-self.kv_heads // gpus) * self.values_per_head


@dataclass(frozen=True)
class RecurrentCache:
    """The state of one Gated DeltaNet layer."""

    state_values: int
    conv_channels: int
    conv_kernel: int
    stated_value_bytes: int | None
    """The config's `mamba_ssm_dtype`, which both servers keep the state in."""

    def size_bytes(self, state_value_bytes: int, conv_value_bytes: int, extra_inputs: int = 0) -> int:
        conv_values = self.conv_channels * (self.conv_kernel - 1 + extra_inputs)
        return self.state_values * state_value_bytes + conv_values * conv_value_bytes


LayerCache = AttentionCache | RecurrentCache


@lru_cache(16)
def target_caches(target: Target) -> tuple[LayerCache, ...] | None:
    """One cache for each layer. None if the files do not give the sizes, or a layer's kind is not modelled."""
    if any(value and _OTHER_STATE.fullmatch(key) for key, value in target.text_config.items()):
        return None
    by_kind = {kind: layer_cache(target, kind) for kind in set(target.layer_types)}
    known = {kind: cache for kind, cache in by_kind.items() if cache}
    if known != by_kind:
        return None
    heads = target.text_config.get(KV_HEADS_BY_LAYER) or ()
    first_shared = target.num_hidden_layers - stated_size(target, "num_kv_shared_layers")

    def of_layer(place: int, cache: LayerCache) -> LayerCache:
        if isinstance(cache, RecurrentCache):
            return cache
        kv_heads = heads[place] if place < len(heads) and not target.kv_lora_rank else cache.kv_heads
        return replace(cache, kv_heads=kv_heads, is_shared=place >= first_shared)

    return tuple(of_layer(place, known[kind]) for place, kind in enumerate(target.layer_types))


def layer_cache(target: Target, kind: str) -> LayerCache | None:
    if kind == LINEAR:
        names = ("num_key_heads", "key_head_dim", "num_value_heads", "value_head_dim", "conv_kernel_dim")
        key_heads, key_dim, value_heads, value_dim, kernel = sizes = [stated_size(target, f"linear_{n}") for n in names]
        stated = {"float32": 4, "bfloat16": 2, "float16": 2}.get(str(target.text_config.get("mamba_ssm_dtype")))
        channels = 2 * key_heads * key_dim + value_heads * value_dim
        return RecurrentCache(value_heads * key_dim * value_dim, channels, kernel, stated) if all(sizes) else None
    if kind not in (FULL, SLIDING) or not target.num_key_value_heads or not target.head_dim:
        return None
    if target.kv_lora_rank:
        return AttentionCache(1, target.kv_lora_rank + stated_size(target, "qk_rope_head_dim"))
    if kind == SLIDING:
        return AttentionCache(target.num_key_value_heads, 2 * target.head_dim, target.sliding_window)
    # Gemma 4's full layers have heads of their own size.
    has_own_count = target.text_config.get("attention_k_eq_v") is not False
    kv_heads = (has_own_count and stated_size(target, "num_global_key_value_heads")) or target.num_key_value_heads
    return AttentionCache(kv_heads, 2 * (stated_size(target, "global_head_dim") or target.head_dim))
