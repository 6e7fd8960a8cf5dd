"""The names under which forks of llama.cpp, which had DFlash first, store a plain DFlash drafter."""

import re
from collections.abc import Mapping, Sequence

from dflash_core.checkpoint.metadata import Value, value_of

_ARCHITECTURE = re.compile(r"(qwen3\d*-)?dflash[-_]draft")
_TENSORS = {
    r"^dflash[_.]fc\.": "fc.",
    r"^dflash[_.]hidden_norm\.": "enc.output_norm.",
    r"\.post_attention_norm\.": ".ffn_norm.",
}
_KEYS = {"block_size": "dflash.block_size", "mask_token_id": "tokenizer.ggml.mask_token_id"}


def upstream_name(name: str) -> str:
    for theirs, upstream in _TENSORS.items():
        name = re.sub(theirs, upstream, name)
    return name


def is_forks_dflash(architecture: str, names: Sequence[str]) -> bool:
    """A layer with both of the norms that would get one name is not a plain one."""
    upstream = set(map(upstream_name, names))
    return bool(_ARCHITECTURE.fullmatch(architecture)) and "fc.weight" in upstream and len(upstream) == len(names)


def upstream_values(values: Mapping[str, Value], architecture: str) -> dict[str, Value]:
    """The forks store layer ids as config.json has them, and upstream each one higher."""
    own = f"{architecture}.dflash."
    found = {
        re.sub(rf"^{re.escape(architecture)}\.", "dflash.", key): value
        for key, value in values.items()
        if not key.startswith(own)
    }
    found |= {upstream: values[own + name] for name, upstream in _KEYS.items() if own + name in values}
    ids = values[key].content if (key := f"{own}target_layer_ids") in values else None
    if isinstance(ids, list) and ids and all(type(each) is int and 0 <= each < 2**30 for each in ids):
        found["dflash.target_layers"] = value_of([each + 1 for each in ids])
    return found | {"general.architecture": value_of("dflash")}
