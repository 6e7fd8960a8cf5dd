"""vLLM, as read in the source of 0.33.0: what it loads, its flags, its protocol and its memory."""

import json
import math
import shutil
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from dflash_core.engines.server.acceptance import Counters, acceptance_from_counters, acceptance_from_histogram
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.pair.export.layouts import Format
from dflash_core.plan.caches import AttentionCache, LayerCache, RecurrentCache
from dflash_core.plan.cards import GIB, Card
from dflash_core.plan.servers import CUDA_CONTEXT_BYTES, floor_to_hundredths, server_allocation
from dflash_core.plan.setting import ALLOWANCE, CACHES, STATES, Allocation, Models, Setting
from dflash_core.workload.records import Acceptance
from dflash_core.workload.request import NGRAM_SIZES, Method

QUANTISATIONS = frozenset({
    "awq", "awq_marlin", "compressed-tensors", "fbgemm_fp8", "fp8", "fp_quant", "gptq", "gptq_marlin", "humming",
    "modelopt", "modelopt_fp4", "modelopt_mixed", "modelopt_mxfp8", "moe_wna16", "mxfp4", "mxfp8", "quark", "torchao",
})  # fmt: skip
OPTION_FLAGS = {
    "dtype": "--dtype",
    "tensor_parallel_size": "--tensor-parallel-size",
    "kv_cache_dtype": "--kv-cache-dtype",
    "context_length": "--max-model-len",
    "max_sequences": "--max-num-seqs",
    "memory_share": "--gpu-memory-utilization",
    "max_batched_tokens": "--max-num-batched-tokens",
    "attention_backend": "--attention-backend",
}
ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}
MEMORY_SHARE = 0.92  # Its own default.
ALLOWANCE_BYTES = 3_000_000_000
"""Reserved on each card for the CUDA context, activations and graphs. vLLM takes these out of its share."""
BLOCK_TOKENS = 16
BATCHES_IN_FLIGHT = 2


class Vllm(ServerEngine):
    name, label, review_label = "vllm", "vLLM", "vLLM 0.33.0"
    description = "The figures that decide a deployment on vLLM."
    command_note = "vLLM counts drafts: the block size less one."
    quantisations = QUANTISATIONS
    export_formats = (Format.DFLASH, Format.SPECULATORS)

    printed_program = ("vllm",)
    install_advice = "`make vllm` or `pip install vllm` puts it in an environment of its own."
    option_flags = OPTION_FLAGS
    environment = ENVIRONMENT
    hybrid_flags = ("--no-enable-prefix-caching",)
    benchmark_flags = (*hybrid_flags, "--load-format", "safetensors")
    remote_code_flags = ("--trust-remote-code",)
    optional_flags = ("--per-request-spec-decode-metrics", "detailed")
    version_path = "/version"
    generated_counter = "vllm:generation_tokens_total"

    def installed_program(self) -> list[str]:
        made = Path(sys.prefix).with_name(".venv-vllm") / "bin" / "vllm"  # Where `make vllm` puts it.
        return [str(made)] if made.exists() else list(filter(None, [shutil.which("vllm")]))

    def target_arguments(self, target: str) -> list[str]:
        return ["serve", target]

    def speculation_flags(self, method: str, drafter_folder: str | None, drafts: int) -> list[str]:
        drafter: dict[str, object] = {"model": drafter_folder} if drafter_folder else {}
        if method == Method.NGRAM:  # Its default matches exactly 5 tokens.
            drafter = {"prompt_lookup_min": min(NGRAM_SIZES), "prompt_lookup_max": max(NGRAM_SIZES)}
        return ["--speculative-config", json.dumps({"method": method, **drafter, "num_speculative_tokens": drafts})]

    def request_fields(self, top_k: int) -> dict[str, Any]:
        return {"return_token_ids": True, "top_k": top_k}

    def tool_fields(self, tools: list[dict[str, Any]]) -> dict[str, Any]:
        """It refuses any other choice unless it was started with a tool parser. The prompt is the same."""
        return {"tools": tools, "tool_choice": "none"}

    def acceptance(self, event: dict[str, Any]) -> Acceptance | None:
        found = (event.get("metrics") or {}).get("speculative_decoding")
        if not found:
            return None
        if found.get("per_step_accepted"):
            return Acceptance.of_steps(found["per_step_accepted"], found["num_draft_tokens"], found["num_spec_tokens"])
        counts = (found[name] for name in ("num_spec_steps", "num_draft_tokens", "num_accepted_draft_tokens"))
        steps, drafted, accepted = counts
        return acceptance_from_histogram(steps, drafted, accepted, found["acceptance_histogram"])

    def counted(self, counters: Counters) -> Acceptance:
        return acceptance_from_counters(counters, "vllm")

    def allocate_on(self, models: Models, setting: Setting, cards: list[Card]) -> Allocation:
        # Its share is of the whole card, and it refuses to start unless that much is free.
        free_share = min((card.free_bytes - CUDA_CONTEXT_BYTES) / card.total_bytes for card in cards)
        share = setting.memory_share or floor_to_hundredths(min(MEMORY_SHARE, free_share))
        usable = min(min(int(share * card.total_bytes), card.free_bytes) for card in cards)
        is_free = all(share * card.total_bytes <= card.free_bytes for card in cards)
        longest = request_bytes(models, setting, cards[0], setting.context_length)
        usual = request_bytes(models, setting, cards[0], setting.usual_tokens)
        # It must have room for one request of the whole context, and otherwise hands out pages as requests grow.
        caches, states = max(longest, (usual[0] * setting.running, usual[1] * setting.running), key=sum)
        each_card = {CACHES: caches, STATES: states, ALLOWANCE: ALLOWANCE_BYTES}
        return server_allocation(models, setting, cards, each_card, usable, share, is_free)


def request_bytes(models: Models, setting: Setting, card: Card, tokens: int) -> tuple[int, int]:
    """On each card, one request's keys and values, and its recurrent states.

    All layers share one pool of equal pages. On a hybrid a page is made large enough for one layer's state, and a
    request takes one such page for each position of a block.
    """
    gpus, value_bytes = setting.tensor_parallel_size, setting.value_bytes(card)
    layers = Counter([*models.caches, *models.speculator.caches])

    def token_bytes(layer: AttentionCache) -> int:
        return layer.values_per_token(gpus) * setting.kv_value_bytes(card)

    attention = [layer for layer in layers if isinstance(layer, AttentionCache)]
    block_tokens = BLOCK_TOKENS
    for layer in layers:
        if isinstance(layer, RecurrentCache):
            state = layer.size_bytes(layer.stated_value_bytes or value_bytes, value_bytes, setting.drafts) / gpus
            block_tokens = BLOCK_TOKENS * math.ceil(state / (BLOCK_TOKENS * token_bytes(attention[0])))
    page_bytes = block_tokens * max(map(token_bytes, attention))

    def pages(layer: LayerCache) -> int:
        if isinstance(layer, RecurrentCache):
            return 1 + setting.drafts
        per_page = (
            block_tokens if page_bytes % (block_tokens * token_bytes(layer)) else page_bytes // token_bytes(layer)
        )
        if not layer.window:
            return math.ceil(tokens / per_page)
        in_flight = BATCHES_IN_FLIGHT * (setting.max_batched_tokens or _default_batch_tokens(card))
        return math.ceil(min(tokens, layer.window - 1 + in_flight) / per_page) + 1

    # Each kind of layer is padded to whole groups, of the size of the rarest kind unless the commonest is near that.
    fewest, most = min(layers.values()), max(layers.values())
    group = most if most < 1.5 * fewest else fewest
    sizes = {layer: math.ceil(count / group) * group * pages(layer) * page_bytes for layer, count in layers.items()}
    caches = sum(sizes[layer] for layer in attention)
    return caches, sum(sizes.values()) - caches


def _default_batch_tokens(card: Card) -> int:
    is_large = card.total_bytes >= 70 * GIB and not any(name in card.name for name in ("A100", "GB10", "Spark"))
    return 16384 if card.total_bytes >= 160 * GIB else 8192 if is_large else 2048
