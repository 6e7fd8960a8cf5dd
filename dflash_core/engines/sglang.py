"""SGLang, as read in the source of 0.5.23: what it loads, its flags, its protocol and its memory."""

import math
import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dflash_core.checkpoint.files import reading
from dflash_core.engines.asking.python_probe import PythonProbe
from dflash_core.engines.server.acceptance import Counters, acceptance_from_histogram
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.engines.server.keys import Launch
from dflash_core.errors import InputError
from dflash_core.file_modes import write_privately
from dflash_core.hardware.cards import GIB, Card
from dflash_core.hardware.plan.caches import RecurrentCache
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

OPTION_FLAGS = {
    "dtype": "--dtype",
    "tensor_parallel_size": "--tp-size",
    "kv_cache_dtype": "--kv-cache-dtype",
    "context_length": "--context-length",
    "max_sequences": "--max-running-requests",
    "memory_share": "--mem-fraction-static",
    "max_batched_tokens": "--chunked-prefill-size",
    "attention_backend": "--attention-backend",
}
ENVIRONMENT = {"SGLANG_HOST_IP": "127.0.0.1", "DO_NOT_TRACK": "1"}
RESERVES_GIB = {20: 4, 60: 7, math.inf: 10}
"""By card size, roughly the least that SGLang needs outside its memory share for activations and graphs."""
MOST_SHARE = 0.88


class Sglang(ServerEngine):
    name, label = "sglang", "SGLang"
    description = "The figures that decide a deployment on SGLang."
    command_note = "SGLang counts the whole block."
    limits_context_to_drafter = True
    learning_methods, forgetting_path = ("ngram",), "/flush_cache?timeout=20"
    lookup_note = (
        "SGLang's lookup sees only the last 18 tokens of a prompt, and every earlier answer. Those were cleared before "
        "each pass, so it drew only on other prompts' answers."
    )
    # Its own default for a multimodal 27B target on 80 GB, 0.77, leaves barely room for one request.
    share_on_any_card = 0.85

    probe = PythonProbe(name)
    printed_program = ("python", "-m", "sglang.launch_server")
    install_advice = (
        "`pip install sglang` in an environment of its own; its command is then "
        "`ENVIRONMENT/bin/python -m sglang.launch_server`."
    )
    option_flags = OPTION_FLAGS
    environment = ENVIRONMENT
    hybrid_flags = ("--disable-radix-cache",)
    benchmark_flags = (*hybrid_flags, "--load-format", "safetensors", "--enable-metrics")
    remote_code_flags = ("--trust-remote-code",)
    version_path = "/server_info"
    generated_counter, running_gauge = "sglang:generation_tokens_total", "sglang:num_running_reqs"
    counters_note = (
        "SGLang has no counter of drafted tokens or of positions, so its acceptance rate and its acceptance by "
        "position are unknown. It counts a request only when that ends."
    )

    def installed_program(self) -> list[str]:
        return [sys.executable, "-m", "sglang.launch_server"] if find_spec("sglang") else []

    def target_arguments(self, target: str) -> list[str]:
        return ["--model-path", target]

    def with_key(self, launch: Launch, key: str, scratch: Path) -> Launch:
        """It reads no variable for its key, but one YAML file of flags. The operator's own goes into ours."""
        import yaml

        command, flags = list(launch.command), {}
        if "--config" in command[:-1]:
            place = command.index("--config")
            with reading(theirs := Path(command[place + 1])):
                try:
                    flags = dict(yaml.safe_load(theirs.read_bytes()) or {})
                except (yaml.YAMLError, TypeError, ValueError):  # Its message would quote the file, with any key.
                    raise InputError(f"{theirs} is not a YAML mapping of SGLang's flags.") from None
            del command[place : place + 2]
        flags = {name: value for name, value in flags.items() if name != "api_key"} | {"api-key": key}
        write_privately(ours := scratch / "sglang.yaml", yaml.safe_dump(flags))
        return Launch([*command, "--config", str(ours)], launch.environment)

    def speculation_flags(self, method: str, drafter_folder: str | None, drafts: int) -> list[str]:
        """SGLang counts the whole block, anchor included. A top-k of 1 makes MTP and EAGLE-3 draft a chain."""
        flags = ["--speculative-algorithm", "NEXTN" if method == "mtp" else method.upper()]
        if drafter_folder:
            flags += ["--speculative-draft-model-path", drafter_folder]
        if method == "dspark":
            return [*flags, "--speculative-dspark-block-size", str(drafts)]
        if method == "ngram":  # Its default is a tree, and every other engine drafts a chain.
            flags += ["--speculative-ngram-max-bfs-breadth", "1"]
        if method in ("mtp", "eagle3"):
            flags += ["--speculative-num-steps", str(drafts), "--speculative-eagle-topk", "1"]
        return [*flags, "--speculative-num-draft-tokens", str(drafts + 1)]

    def running_method(self, info: Mapping[str, Any]) -> str | None:
        return str(info.get("speculative_algorithm") or "").lower() or None

    def request_fields(self, top_k: int) -> dict[str, Any]:
        return {"return_spec_tokens_details": True, "top_k": top_k or -1}

    def acceptance(self, event: dict[str, Any]) -> Acceptance | None:
        """Computed from the counts, because SGLang's own spec_accept_length includes the prefill's token."""
        found = (event.get("sglext") or {}).get("spec_tokens_details")
        if not found:
            return None
        steps, drafted, accepted = (
            found[f"spec_{n}"] for n in ("verify_ct", "num_proposed_drafts", "num_correct_drafts")
        )
        return acceptance_from_histogram(steps, drafted, accepted, found.get("spec_correct_drafts_histogram") or [])

    def counted(self, counters: Counters) -> Acceptance:
        """Each prefill and each step yields one token of the target's own. The rest were drafts."""
        steps, tokens, requests = (
            round(counters.get((f"sglang:{name}_total", None), 0))
            for name in ("spec_verify_calls", "generation_tokens", "num_requests")
        )
        return Acceptance(steps=steps, drafted=0, accepted=max(0, tokens - requests - steps), survived=[])

    def allocate_on(self, models: Models, setting: Setting, cards: list[Card]) -> Allocation:
        # Its share is of what is free when it starts.
        free = min(card.free_bytes for card in cards)
        reserve = next(gib * GIB for under, gib in RESERVES_GIB.items() if cards[0].total_bytes < under * GIB)
        share = setting.memory_share or floor_to_hundredths(min(MOST_SHARE, 1 - reserve / max(1, free)))
        gpus, caches, states = setting.tensor_parallel_size, 0, 0
        tokens = max(setting.context_length, setting.running * setting.usual_tokens)
        # States are set aside at the start for the request limit and one more: each has its own, and a block's.
        state_count = (setting.request_limit + 1) * (1 + 1 + setting.drafts)
        for layer in (*models.caches, *models.speculator.caches):
            if isinstance(layer, RecurrentCache):
                states += state_count * layer.size_bytes(layer.stated_value_bytes or 4, 2) // gpus
            else:  # A window saves little or nothing there, and nor does a layer that shares another's.
                caches += (
                    tokens * replace(layer, is_shared=False).values_per_token(gpus) * setting.kv_value_bytes(cards[0])
                )
        each_card = {CACHES: caches, STATES: states, ALLOWANCE: CUDA_CONTEXT_BYTES}
        return server_allocation(models, setting, cards, each_card, int(share * free), share)
