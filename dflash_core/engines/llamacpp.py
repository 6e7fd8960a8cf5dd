"""llama.cpp's `llama-server`, as run in build 11549: what it loads, its flags, its protocol and its memory."""

import shutil
from pathlib import Path
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.sources.hub_id import parse_hub_id
from dflash_core.checkpoint.table import part_of
from dflash_core.engines.asking.llamacpp_probe import LlamaCppProbe
from dflash_core.engines.server.acceptance import Counters, acceptance_from_counters
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.export.layouts import Format
from dflash_core.hardware.cards import Card
from dflash_core.hardware.plan.caches import LayerCache, RecurrentCache
from dflash_core.hardware.plan.setting import (
    ALLOWANCE,
    CACHES,
    DRAFTER_WEIGHTS,
    STATES,
    TARGET_WEIGHTS,
    Allocation,
    Models,
    Setting,
)
from dflash_core.runs.records import Acceptance
from dflash_core.runs.request import LLAMACPP_CACHE_TYPES, NGRAM_SIZES, Method, ServerOptions
from dflash_core.target.quantisation import quantisation_of
from dflash_core.target.target import Target

CONVERTED_TARGET = "TARGET.gguf"
"""The placeholder in a command for a target that is not yet a GGUF on this machine."""
CONVERT = "Convert it with llama.cpp's convert_hf_to_gguf.py, or take a GGUF release of it."
DEFAULT_DRAFTS = 3
CELLS_STEP = 256
MICRO_BATCH_TOKENS = 512
ALLOWANCE_BYTES = 2_000_000_000
"""Reserved on each card for the CUDA context and both models' compute buffers."""


class LlamaCpp(ServerEngine):
    name, label = "llamacpp", "llama.cpp"
    description = "The figures that decide a deployment on llama.cpp. The target must be a GGUF."
    command_note = (
        f"llama.cpp drafts {DEFAULT_DRAFTS} unless it is told more, and at most the file's block size less one. Its "
        "context is that of all requests together."
    )
    export_formats = (Format.GGUF,)
    default_drafts = DEFAULT_DRAFTS
    splits_by_layer = True
    caps_drafts_at_block = True
    confidence_flag = "--spec-draft-p-min"
    omits_counts_without_drafts = True

    probe = LlamaCppProbe()
    printed_program = ("llama-server",)
    install_advice = (
        "Take a release from github.com/ggml-org/llama.cpp/releases, `brew install llama.cpp`, or build it; "
        "`llama-server --help` must list draft-dflash."
    )
    benchmark_flags = ("--metrics", "--cache-ram", "0")
    key_variable, keyed_path = "LLAMA_API_KEY", "/props"
    template_path = "/props"
    keeps_connections = False
    version_path, version_key = "/props", "build_info"
    generated_counter, running_gauge = "llamacpp:tokens_predicted_total", "llamacpp:requests_processing"
    counters_note = "llama.cpp counts only the steps that had drafts, and counts a request only when that ends."

    def installed_program(self) -> list[str]:
        return list(filter(None, [shutil.which("llama-server")]))

    def target_arguments(self, target: str) -> list[str]:
        return ["-m", target]

    def printed_target(self, target: Checkpoint) -> list[str]:
        folder, hub_id = target.files.local_folder, parse_hub_id(target.location)
        if target.is_gguf and folder:
            return self.target_arguments(self.path_in(folder, target))
        if target.is_gguf and hub_id and not hub_id.revision:
            inside = Path(hub_id.path).parent if hub_id.path.endswith(".gguf") else Path(hub_id.path)
            return ["--hf-repo", hub_id.repo, "--hf-file", self.path_in(inside, target)]
        return self.target_arguments(CONVERTED_TARGET)

    def path_in(self, folder: Path, checkpoint: Checkpoint) -> str:
        return str(folder / checkpoint.weight_files[0])

    def option_arguments(self, options: ServerOptions, dtype: str) -> list[str]:
        """It splits the layers over the cards that it sees, so the number of cards has no flag."""
        slots = options.max_sequences or 1
        own = options.kv_cache_dtype if options.kv_cache_dtype in LLAMACPP_CACHE_TYPES else None
        cache = "bf16" if options.kv_cache_dtype == "bfloat16" else own
        values = {
            "-c": options.context_length and options.context_length * slots,
            "-np": slots,
            "-b": options.max_batched_tokens,
            "-ctk": cache,
            "-ctv": cache,
            "-fa": "on",
        }
        return [*(word for flag, value in values.items() if value for word in (flag, str(value))), "--jinja"]

    def speculation_flags(self, method: str, drafter_folder: str | None, drafts: int) -> list[str]:
        """Its lookup matches one length only, and finds nothing unless it may copy at least as many tokens."""
        length = ["--spec-draft-n-max", str(drafts)]
        if method == Method.NGRAM:
            sizes = {"n": min(NGRAM_SIZES), "m": max(drafts, min(NGRAM_SIZES))}
            flags = [word for name, size in sizes.items() for word in (f"--spec-ngram-simple-size-{name}", str(size))]
            return ["--spec-type", "ngram-simple", *flags, *length]
        return [*(["-md", drafter_folder] if drafter_folder else []), "--spec-type", f"draft-{method}", *length]

    def why_not_options(self, options: ServerOptions) -> str | None:
        lacking = {
            "FP8 cache (q8_0 is its 8-bit one)": options.kv_cache_dtype.startswith("fp8"),
            "share of GPU memory": options.memory_share,
            "choice of attention backend": options.attention_backend,
        }
        return next((f"llama.cpp has no {what}. Leave that unset." for what, is_set in lacking.items() if is_set), None)

    def why_not_target(self, target: Checkpoint) -> str | None:
        return None if target.is_gguf else f"llama.cpp runs only GGUF targets, and {target.name} is not one. {CONVERT}"

    def obstacle(self, target: Target, setting: Setting, cards: list[Card]) -> str | None:
        """A target that is not a GGUF is planned as it would be once converted."""
        if quantisation_of(target):
            return f"{target.checkpoint.name} is quantised for PyTorch. Plan with the GGUF that you will run."
        return self.why_not_options(setting.model_copy(update={"memory_share": None})) or self.too_few_cards(
            setting, cards
        )

    def request_fields(self, top_k: int) -> dict[str, Any]:
        return {"cache_prompt": False, "top_k": top_k, "min_p": 0, "repeat_penalty": 1}

    def acceptance(self, event: dict[str, Any]) -> Acceptance | None:
        """It gives no count of steps, but the prefill and each step yield one token that is not a draft."""
        timings = event.get("timings") or {}
        if not timings.get("draft_n"):
            return None
        drafted, accepted = timings["draft_n"], timings["draft_n_accepted"]
        return Acceptance(steps=timings["predicted_n"] - 1 - accepted, drafted=drafted, accepted=accepted, survived=[])

    def counted(self, counters: Counters) -> Acceptance:
        return acceptance_from_counters(counters, "llamacpp")

    def allocate_on(self, models: Models, setting: Setting, cards: list[Card]) -> Allocation:
        def cache_bytes(layer: LayerCache, bits: float = 16) -> int:
            if isinstance(layer, RecurrentCache):  # In float32, with one more for each draft that may be undone.
                return setting.request_limit * (1 + setting.drafts) * layer.size_bytes(4, 4)
            tokens = min(setting.context_length, (layer.window or setting.context_length) + MICRO_BATCH_TOKENS)
            return int(setting.request_limit * (tokens + -tokens % CELLS_STEP) * layer.values_per_token() * bits / 8)

        bits = LLAMACPP_CACHE_TYPES.get(setting.kv_cache_dtype, 16)  # A drafter's cache keeps its own type.
        caches = sum(cache_bytes(layer, bits) for layer in models.caches) + sum(
            map(cache_bytes, models.speculator.caches)
        )
        states = sum(cache_bytes(layer) for layer in models.caches if isinstance(layer, RecurrentCache))
        parts = {
            TARGET_WEIGHTS: _target_bytes(models, value_bytes=setting.value_bytes(cards[0])),
            DRAFTER_WEIGHTS: _drafter_bytes(models, value_bytes=4 if setting.dtype == "float32" else 2),
            CACHES: caches - states,
            STATES: states,
            ALLOWANCE: ALLOWANCE_BYTES * len(cards),
        }
        usable = sum(card.free_bytes for card in cards)
        return Allocation(cards, parts, usable, sum(parts.values()) <= usable)


def _drafter_bytes(models: Models, value_bytes: int) -> int:
    """A GGUF's tensors stay as they are stored."""
    files, target = models.speculator.checkpoint, models.target.checkpoint
    if files and files.is_gguf:
        return files.size_bytes
    if models.speculator.is_in_target and target.is_gguf:
        return sum(tensor.size_bytes for tensor in target.tensors if part_of(tensor.usual_name) == "MTP")
    return models.drafter_bytes(value_bytes)


def _target_bytes(models: Models, value_bytes: int) -> int:
    """What goes on the cards. The embedding stays in the host's memory, unless it is the head too."""
    target, weights = models.target, models.weights
    if not target.checkpoint.is_gguf:
        embedding = 0 if target.tie_word_embeddings else target.vocab_size * target.hidden_size * value_bytes
        return sum(weights.layers) + weights.outside_layers - embedding
    left_out = ("MTP",) if target.tie_word_embeddings else ("MTP", "embeddings")
    return sum(tensor.size_bytes for tensor in target.checkpoint.tensors if part_of(tensor.usual_name) not in left_out)
