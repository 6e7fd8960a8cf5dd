"""Where vLLM and SGLang differ: their flags, their extra request fields, and how they report acceptance."""

import shutil
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from dflash_core.errors import InputError
from dflash_core.plan.commands import NO_PREFIX_CACHING, option_flags, sglang_speculation, vllm_speculation
from dflash_core.settings import trusts_remote_code, words
from dflash_core.workload.records import Acceptance
from dflash_core.workload.request import BenchRequest, Engine

Counters = Mapping[tuple[str, int | None], float]
"""Prometheus counters by name and, where they have one, draft position."""

# Experimental in vLLM, so a server that does not know it is started again without.
PER_REQUEST_METRICS = ["--per-request-spec-decode-metrics", "detailed"]
IMPOSSIBLE = "impossible acceptance counts, such as more drafts accepted than drafted"


class Dialect(Protocol):
    version_path: str
    generated_counter: str
    environment: dict[str, str]

    def program(self) -> list[str]:
        """The operator's command, or one that is installed."""

    def flags(self, request: BenchRequest, target: str) -> list[str]: ...

    def speculation(self, method: str, drafter_folder: str | None, drafts: int) -> list[str]: ...

    def request_fields(self, top_k: int) -> dict[str, Any]: ...

    def acceptance(self, event: dict[str, Any]) -> Acceptance | None:
        """One request's figures, if this streamed event carries them."""

    def counted(self, counters: Counters) -> Acceptance: ...


def _flags(request: BenchRequest) -> list[str]:
    flags = [*option_flags(request.engine, request.server, request.dtype), NO_PREFIX_CACHING[request.engine]]
    return [*flags, "--load-format", "safetensors", *["--trust-remote-code"] * trusts_remote_code()]


def _from_histogram(steps: int, drafted: int, accepted: int, histogram: list[int]) -> Acceptance:
    """Entry j of the histogram counts the steps that accepted exactly j drafts."""
    positions = max(len(histogram) - 1, -(-drafted // steps) if steps and histogram else 0)
    survived = [sum(histogram[position + 1 :]) for position in range(positions)]
    return Acceptance(steps=steps, drafted=drafted, accepted=accepted, survived=survived)


def is_plausible(counts: Acceptance, tokens: float, requests: float) -> bool:
    """Whether the counts can belong to so many generated tokens. A request's last steps may run past its end."""
    drafts = -(-counts.drafted // counts.steps) if counts.steps > 0 else 0
    return counts.is_possible and counts.steps + counts.accepted <= tokens + requests * 2 * (drafts + 1)


def _installed(command: list[str], variable: str, advice: str) -> list[str]:
    if not command or not shutil.which(command[0]):
        found = f"{command[0]} is not a program" if command else "none was found"
        raise InputError(f"{advice} Then set {variable} to its command ({found}), or attach to a running one by URL.")
    return command


class Vllm:
    version_path = "/version"
    generated_counter = "vllm:generation_tokens_total"

    def __init__(self) -> None:
        self.environment = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}

    def program(self) -> list[str]:
        made = Path(sys.prefix).with_name(".venv-vllm") / "bin" / "vllm"  # Where `make vllm` puts it.
        usual = [str(made)] if made.exists() else list(filter(None, [shutil.which("vllm")]))
        advice = "vLLM is not installed. `make vllm` or `pip install vllm` puts it in an environment of its own."
        return _installed(words("DFLASH_LENS_VLLM_COMMAND") or usual, "DFLASH_LENS_VLLM_COMMAND", advice)

    def flags(self, request: BenchRequest, target: str) -> list[str]:
        return ["serve", target, *_flags(request), *words("DFLASH_LENS_VLLM_FLAGS")]

    def speculation(self, method: str, drafter_folder: str | None, drafts: int) -> list[str]:
        return [*vllm_speculation(method, drafter_folder, drafts), *PER_REQUEST_METRICS]

    def request_fields(self, top_k: int) -> dict[str, Any]:
        return {"return_token_ids": True, "top_k": top_k}

    def acceptance(self, event: dict[str, Any]) -> Acceptance | None:
        found = (event.get("metrics") or {}).get("speculative_decoding")
        if not found:
            return None
        if found.get("per_step_accepted"):
            return Acceptance.of_steps(found["per_step_accepted"], found["num_draft_tokens"], found["num_spec_tokens"])
        counts = (found[name] for name in ("num_spec_steps", "num_draft_tokens", "num_accepted_draft_tokens"))
        steps, drafted, accepted = counts
        return _from_histogram(steps, drafted, accepted, found["acceptance_histogram"])

    def counted(self, counters: Counters) -> Acceptance:
        def total(name: str) -> int:
            return round(counters.get((f"vllm:spec_decode_num_{name}_total", None), 0))

        by_position = "vllm:spec_decode_num_accepted_tokens_per_pos_total"
        survived = [round(value) for _, value in sorted((k[1], v) for k, v in counters.items() if k[0] == by_position)]
        return Acceptance(
            steps=total("drafts"), drafted=total("draft_tokens"), accepted=total("accepted_tokens"), survived=survived
        )


class Sglang:
    version_path = "/server_info"
    generated_counter = "sglang:generation_tokens_total"

    def __init__(self) -> None:
        self.environment = {"SGLANG_HOST_IP": "127.0.0.1", "DO_NOT_TRACK": "1"}

    def program(self) -> list[str]:
        usual = [sys.executable, "-m", "sglang.launch_server"] if find_spec("sglang") else []
        advice = (
            "SGLang is not installed. `pip install sglang` in an environment of its own; its command is then "
            "`ENVIRONMENT/bin/python -m sglang.launch_server`."
        )
        return _installed(words("DFLASH_LENS_SGLANG_COMMAND") or usual, "DFLASH_LENS_SGLANG_COMMAND", advice)

    def flags(self, request: BenchRequest, target: str) -> list[str]:
        return ["--model-path", target, *_flags(request), "--enable-metrics", *words("DFLASH_LENS_SGLANG_FLAGS")]

    def speculation(self, method: str, drafter_folder: str | None, drafts: int) -> list[str]:
        return sglang_speculation(method, drafter_folder, drafts)

    def request_fields(self, top_k: int) -> dict[str, Any]:
        return {"return_spec_tokens_details": True, "top_k": top_k or -1}  # Its streamed chat gives no token ids.

    def acceptance(self, event: dict[str, Any]) -> Acceptance | None:
        """Its own spec_accept_length counts the prefill's token too, so it is not used."""
        found = (event.get("sglext") or {}).get("spec_tokens_details")
        if not found:
            return None
        steps, drafted, accepted = (
            found[f"spec_{n}"] for n in ("verify_ct", "num_proposed_drafts", "num_correct_drafts")
        )
        return _from_histogram(steps, drafted, accepted, found.get("spec_correct_drafts_histogram") or [])

    def counted(self, counters: Counters) -> Acceptance:
        """Each prefill and each step yields one token of the target's own. The rest were drafts."""
        steps, tokens, requests = (
            round(counters.get((f"sglang:{name}_total", None), 0))
            for name in ("spec_verify_calls", "generation_tokens", "num_requests")
        )
        return Acceptance(steps=steps, drafted=0, accepted=max(0, tokens - requests - steps), survived=[])


DIALECTS: dict[Engine, Dialect] = {Engine.VLLM: Vllm(), Engine.SGLANG: Sglang()}
