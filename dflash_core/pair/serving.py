"""What it takes to serve a pair: the commands, the tensor-parallel sizes and the memory."""

import json
from dataclasses import dataclass

from dflash_core.checkpoint.hub_id import parse_hub_id
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.pair.config import Config
from dflash_core.pair.pair import Pair
from dflash_core.pair.spec import LINEAR, SLIDING
from dflash_core.pair.target import Target

CACHE_VALUE_BYTES = 2  # bfloat16
RECURRENT_VALUE_BYTES = 4
LARGEST_PARALLEL_SIZE = 16


def vllm_speculation(method: str, drafter_folder: str | None, drafts: int) -> list[str]:
    """vLLM counts drafts, which is one less than the block size."""
    settings = {
        "method": method,
        **({"model": drafter_folder} if drafter_folder else {}),
        "num_speculative_tokens": drafts,
    }
    return ["--speculative-config", json.dumps(settings)]


def sglang_speculation(method: str, drafter_folder: str | None, drafts: int) -> list[str]:
    """SGLang counts the whole block, anchor included. A top-k of 1 makes its autoregressive methods draft a chain."""
    flags = ["--speculative-algorithm", "NEXTN" if method == "mtp" else method.upper()]
    if drafter_folder:
        flags += ["--speculative-draft-model-path", drafter_folder]
    if method in ("mtp", "eagle3"):
        flags += ["--speculative-num-steps", str(drafts), "--speculative-eagle-topk", "1"]
    return [*flags, "--speculative-num-draft-tokens", str(drafts + 1)]


def served_name(target: Checkpoint) -> tuple[str, list[str]]:
    """How a server is told of a target: its folder or Hub id, and the flag for a revision."""
    if target.files.local_folder:
        return str(target.files.local_folder), []
    hub_id = parse_hub_id(target.location)
    if hub_id is None:
        return "TARGET", []
    return hub_id.repo, ["--revision", hub_id.revision] if hub_id.revision else []


def serve_commands(pair: Pair, config: Config, drafter_folder: str, parallel: int = 1) -> dict[str, list[str]]:
    (target, revision), block_size = served_name(pair.target.checkpoint), config["block_size"]
    vllm = [
        "vllm",
        "serve",
        target,
        *revision,
        "--host",
        "127.0.0.1",
        *vllm_speculation("dflash", drafter_folder, block_size - 1),
    ]
    sglang = ["python", "-m", "sglang.launch_server", "--model-path", target, *revision]
    sglang += sglang_speculation("dflash", drafter_folder, block_size - 1)
    if parallel > 1:
        vllm += ["--tensor-parallel-size", str(parallel)]
        sglang += ["--tp-size", str(parallel)]
    return {"vLLM": vllm, "SGLang": sglang}


def parallel_sizes(pair: Pair, config: Config) -> list[int]:
    """Query heads and MLPs split evenly; KV heads split evenly or are copied evenly."""
    target = pair.target
    split = [config["num_attention_heads"], config["intermediate_size"], target.num_attention_heads]
    split += [_stated(target, "linear_num_key_heads"), _stated(target, "linear_num_value_heads")]
    split += [None if target.num_experts else target.intermediate_size]
    shared = [config["num_key_value_heads"], target.num_key_value_heads]
    return [
        size
        for size in range(1, LARGEST_PARALLEL_SIZE + 1)
        if all(count % size == 0 for count in split if count)
        and all(count % size == 0 or size % count == 0 for count in shared if count)
    ]


@dataclass(frozen=True)
class Memory:
    """Bytes by arithmetic, without activations or the engine's own overhead. None where the files do not say."""

    target_weights: int | None
    drafter_weights: int | None
    target_cache: int | None
    drafter_cache: int

    @property
    def known_bytes(self) -> int:
        return sum(filter(None, (self.target_weights, self.drafter_weights, self.target_cache, self.drafter_cache)))


def estimate_memory(pair: Pair, config: Config, context: int, concurrency: int) -> Memory:
    per_token = 2 * config["num_key_value_heads"] * config["head_dim"] * CACHE_VALUE_BYTES
    drafter_tokens = sum(_kept(kind, config["sliding_window"], context) for kind in config["layer_types"])
    target_cache = _target_cache_bytes(pair.target, context)
    return Memory(
        target_weights=pair.target.checkpoint.size_bytes or None,
        drafter_weights=pair.drafter.checkpoint.size_bytes or None,
        target_cache=None if target_cache is None else target_cache * concurrency,
        drafter_cache=per_token * drafter_tokens * concurrency,
    )


def _stated(target: Target, name: str) -> int:
    value = target.text_config.get(name)
    return value if isinstance(value, int) else 0


def _kept(kind: str, window: int | None, context: int) -> int:
    return min(window, context) if kind == SLIDING and window else context


def _target_cache_bytes(target: Target, context: int) -> int | None:
    if target.kv_lora_rank:
        values = target.kv_lora_rank + _stated(target, "qk_rope_head_dim")
    elif target.num_key_value_heads and target.head_dim:
        values = 2 * target.num_key_value_heads * target.head_dim
    else:
        return None
    tokens = sum(_kept(kind, target.sliding_window, context) for kind in target.layer_types if kind != LINEAR)
    state = _stated(target, "linear_num_value_heads") * _stated(target, "linear_key_head_dim")
    state *= _stated(target, "linear_value_head_dim") * target.layer_types.count(LINEAR)
    return tokens * values * CACHE_VALUE_BYTES + state * RECURRENT_VALUE_BYTES
