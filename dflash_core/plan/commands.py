"""The flags that vLLM and SGLang take for a setting, and the whole commands that we print."""

import json

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.sources.hub_id import parse_hub_id
from dflash_core.config.config import Config
from dflash_core.families.dflash.layout import is_dspark
from dflash_core.plan.setting import Setting
from dflash_core.target.target import Target
from dflash_core.workload.request import Engine, ServerOptions

# For each setting, vLLM's flag and SGLang's.
FLAGS = {
    "dtype": ("--dtype", "--dtype"),
    "tensor_parallel_size": ("--tensor-parallel-size", "--tp-size"),
    "kv_cache_dtype": ("--kv-cache-dtype", "--kv-cache-dtype"),
    "context_length": ("--max-model-len", "--context-length"),
    "max_sequences": ("--max-num-seqs", "--max-running-requests"),
    "memory_share": ("--gpu-memory-utilization", "--mem-fraction-static"),
    "max_batched_tokens": ("--max-num-batched-tokens", "--chunked-prefill-size"),
    "attention_backend": ("--attention-backend", "--attention-backend"),
}
NO_PREFIX_CACHING = {Engine.VLLM: "--no-enable-prefix-caching", Engine.SGLANG: "--disable-radix-cache"}


def option_flags(engine: Engine, options: ServerOptions, dtype: str) -> list[str]:
    values = options.model_dump(exclude_defaults=True) | ({} if dtype == "auto" else {"dtype": dtype})
    named = {flags[engine is Engine.SGLANG]: values[name] for name, flags in FLAGS.items() if name in values}
    return [word for flag, value in named.items() for word in (flag, str(value))]


def serving_method(config: Config) -> str:
    """The method dflash would read each of an anchor-first DSpark drafter's drafts one position off."""
    return "dspark" if is_dspark(config.document) else "dflash"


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
    if method == "dspark":  # It takes the block from the drafter's config.
        return flags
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


def serve_command(
    engine: Engine, target: Target, drafter_folder: str, setting: Setting, port: int | None = None
) -> list[str]:
    """It always has a context length and a request limit: without them, neither server starts a 27B hybrid on 80 GB."""
    name, revision = served_name(target.checkpoint)
    flags = [*revision, "--host", "127.0.0.1", *(["--port", str(port)] if port else [])]
    flags += option_flags(engine, setting.model_copy(update={"max_sequences": setting.request_limit}), setting.dtype)
    if target.recurrent_layers:  # Prefix caching keeps more recurrent states than the plan counts.
        flags.append(NO_PREFIX_CACHING[engine])
    if engine is Engine.VLLM:
        return ["vllm", "serve", name, *flags, *vllm_speculation(setting.method, drafter_folder, setting.drafts)]
    program = ["python", "-m", "sglang.launch_server", "--model-path", name]
    return [*program, *flags, *sglang_speculation(setting.method, drafter_folder, setting.drafts)]
