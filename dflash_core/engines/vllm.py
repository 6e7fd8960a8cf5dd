"""vLLM, as read in the source of 0.33.0: what it loads, its flags, its protocol and its memory."""

import json
import math
import os
import shutil
import sys
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from dflash_core.engines.asking.python_probe import PythonProbe
from dflash_core.engines.server.acceptance import Counters, acceptance_from_counters, acceptance_from_histogram
from dflash_core.engines.server.engine import Schedule, ServerEngine
from dflash_core.engines.server.keys import Launch
from dflash_core.export.layouts import Format
from dflash_core.hardware.cards import GIB, Card
from dflash_core.hardware.plan.caches import AttentionCache, LayerCache, RecurrentCache
from dflash_core.hardware.plan.setting import (
    ALLOWANCE,
    CACHES,
    CUDA_CONTEXT_BYTES,
    STATES,
    Allocation,
    Models,
    Setting,
    floor_to_hundredths,
    server_allocation,
)
from dflash_core.runs.records import Acceptance
from dflash_core.runs.request import NGRAM_SIZES, Method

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
KEY_GUARD = "dflash_lens_key_guard"
KEY_GUARD_FLAGS = {KEY_GUARD: ("--middleware", f"{KEY_GUARD}.RequireKey")}  # A vLLM in a container cannot import it.
METRICS_FLAGS = {"--per-request-spec-decode-metrics": ("--per-request-spec-decode-metrics", "detailed")}
MEMORY_SHARE = 0.92  # Its own default.
ALLOWANCE_BYTES = 3_000_000_000
"""Reserved on each card for the CUDA context, activations and graphs. vLLM takes these out of its share."""
BLOCK_TOKENS = 16
BATCHES_IN_FLIGHT = 2


class Vllm(ServerEngine):
    name, label = "vllm", "vLLM"
    description = "The figures that decide a deployment on vLLM."
    command_note = "vLLM counts drafts: the block size less one."
    export_formats = (Format.DFLASH, Format.SPECULATORS)

    probe = PythonProbe(name)
    printed_program = ("vllm",)
    install_advice = "`make vllm` or `pip install vllm` puts it in an environment of its own."
    option_flags = OPTION_FLAGS
    environment = ENVIRONMENT
    hybrid_flags = ("--no-enable-prefix-caching",)
    benchmark_flags = (*hybrid_flags, "--load-format", "safetensors")
    remote_code_flags = ("--trust-remote-code",)
    optional_flags, optional_speculation_flags = KEY_GUARD_FLAGS, METRICS_FLAGS
    key_variable = "VLLM_API_KEY"
    version_path = "/version"
    generated_counter, running_gauge = "vllm:generation_tokens_total", "vllm:num_requests_running"
    counters_note = (
        "vLLM counts only the steps that had drafts, and counts drafts that were accepted past an answer's end."
    )
    takes_schedule = True

    def installed_program(self) -> list[str]:
        made = Path(sys.prefix).with_name(".venv-vllm") / "bin" / "vllm"  # Where `make vllm` puts it.
        return [str(made)] if made.exists() else list(filter(None, [shutil.which("vllm")]))

    def target_arguments(self, target: str) -> list[str]:
        return ["serve", target]

    def with_key(self, launch: Launch, key: str, scratch: Path) -> Launch:
        folders = [str(Path(__file__).with_name("server") / "vllm_plugin"), os.environ.get("PYTHONPATH")]
        found = {self.key_variable: key, "PYTHONPATH": os.pathsep.join(filter(None, folders))}
        return Launch(launch.command, launch.environment | found)

    def speculation_flags(self, method: str, drafter_folder: str | None, drafts: int) -> list[str]:
        drafter: dict[str, object] = {"model": drafter_folder} if drafter_folder else {}
        if method == Method.NGRAM:  # Its default matches exactly 5 tokens.
            drafter = {"prompt_lookup_min": min(NGRAM_SIZES), "prompt_lookup_max": max(NGRAM_SIZES)}
        return ["--speculative-config", json.dumps({"method": method, **drafter, "num_speculative_tokens": drafts})]

    def scheduled_flags(self, method: str, drafter_folder: str | None, schedule: Schedule) -> list[str]:
        flag, fixed = self.speculation_flags(method, drafter_folder, max(drafts for *_, drafts in schedule))
        return [flag, json.dumps(json.loads(fixed) | {"num_speculative_tokens_per_batch_size": schedule})]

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


def tokens_in_a_block(layers: Collection[LayerCache], setting: Setting, card: Card) -> int:
    """On a hybrid, so many that an attention layer's page is large enough for one layer's state."""
    state = next((layer for layer in layers if isinstance(layer, RecurrentCache)), None)
    attention = next((layer for layer in layers if isinstance(layer, AttentionCache)), None)
    if not (state and attention):
        return BLOCK_TOKENS
    gpus, value_bytes = setting.tensor_parallel_size, setting.value_bytes(card)
    state_bytes = state.size_bytes(state.stated_value_bytes or value_bytes, value_bytes, setting.drafts) / gpus
    token_bytes = attention.values_per_token(gpus) * setting.kv_value_bytes(card)
    return BLOCK_TOKENS * math.ceil(state_bytes / (BLOCK_TOKENS * token_bytes))


def request_bytes(models: Models, setting: Setting, card: Card, tokens: int) -> tuple[int, int]:
    """On each card, one request's keys and values, and its recurrent states.

    All layers share one pool of equal pages. A recurrent layer takes one page for each position of a drafted block.
    """
    gpus, value_bytes = setting.tensor_parallel_size, setting.value_bytes(card)
    kept = (layer for layer in models.caches if isinstance(layer, RecurrentCache) or layer.values_per_token())
    layers = Counter([*kept, *models.speculator.caches])

    def token_bytes(layer: AttentionCache) -> int:
        return layer.values_per_token(gpus) * setting.kv_value_bytes(card)

    attention = [layer for layer in layers if isinstance(layer, AttentionCache)]
    block_tokens = tokens_in_a_block(layers, setting, card)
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
    states = sum(sizes.values()) - caches
    # Each card keeps all extracted outputs. Unless every layer is full attention, each of their pages takes a group.
    output_bytes = setting.extracted_layers * models.target.hidden_size * value_bytes
    if not output_bytes or all(isinstance(layer, AttentionCache) and not layer.window for layer in layers):
        return caches + math.ceil(tokens / block_tokens) * block_tokens * output_bytes, states
    widened = math.ceil(output_bytes / page_bytes)
    # Their page holds a number of tokens that divides every other layer's block. A state's block is the whole context.
    common = widened * (math.gcd(block_tokens, setting.context_length) if states else block_tokens)
    page_bytes *= widened
    per_page = max(size for size in range(1, page_bytes // output_bytes + 1) if common % size == 0)
    return caches + math.ceil(tokens / per_page) * group * page_bytes, states * widened


def _default_batch_tokens(card: Card) -> int:
    is_large = card.total_bytes >= 70 * GIB and not any(name in card.name for name in ("A100", "GB10", "Spark"))
    return 16384 if card.total_bytes >= 160 * GIB else 8192 if is_large else 2048
