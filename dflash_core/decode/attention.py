"""Attention under a mask, without copying the cached keys and values once for each query head."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS


def grouped_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float | None = None
) -> Tensor:
    """Tensors are [batch, heads, tokens, head_dim], and the mask is [batch, 1, queries, keys].

    The CPU's kernel takes shared key heads under a mask, but CUDA's fused ones do not.
    """
    if queries.device.type == "cpu":
        return scaled_dot_product_attention(queries, keys, values, mask, scale=scale, enable_gqa=True)
    return folded_attention(queries, keys, values, mask, scale)


def folded_attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    """The query heads that share a key head become more queries of that head."""
    batch, heads, count, head_dim = queries.shape
    folded = queries.reshape(batch, keys.shape[1], -1, head_dim)
    mask = mask.repeat(1, 1, heads // keys.shape[1], 1)
    return scaled_dot_product_attention(folded, keys, values, mask, scale=scale).reshape(batch, heads, count, -1)


@contextmanager
def sharing_key_heads() -> Iterator[None]:
    """Within this, a transformers model that uses SDPA attends by `grouped_attention`."""
    ALL_ATTENTION_FUNCTIONS["sdpa"] = _for_transformers
    try:
        yield
    finally:
        del ALL_ATTENTION_FUNCTIONS["sdpa"]


def _for_transformers(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    is_special = any(options.get(name) is not None for name in ("softcap", "position_bias"))
    if attention_mask is None or attention_mask.shape[1] != 1 or is_special:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    mixed = grouped_attention(query, key, value, attention_mask, options.get("scaling"))
    return mixed.transpose(1, 2).contiguous(), None
