"""Check a benchmark as far as headers allow, and queue it."""

import re

from dflash_core.engines.dialects import DIALECTS
from dflash_core.errors import InputError
from dflash_core.families.kind import Kind, kind_of
from dflash_core.jobs.drafters import open_ranked_drafter, open_requested_pair
from dflash_core.jobs.fit import require_fit
from dflash_core.jobs.launch import start_job
from dflash_core.limits import require_block_size
from dflash_core.pair.examples import DEMO_PROMPTS, is_demo
from dflash_core.pair.pair import Pair, open_model
from dflash_core.plan.commands import serving_method
from dflash_core.review.review import review_config
from dflash_core.review.runnable import require_modelled, require_no_errors, require_weights
from dflash_core.review.verdict import for_engine
from dflash_core.settings import API_KEY, allowed_urls
from dflash_core.target.quantisation import require_runnable_target
from dflash_core.target.target import read_target
from dflash_core.workload.prompts import SHIPPED_PROMPTS, Prompt, load_prompts
from dflash_core.workload.request import BenchRequest, Engine, Method, server_root

BENCHMARK = "benchmark"


def default_prompts(pair: Pair | None) -> list[Prompt]:
    return load_prompts(DEMO_PROMPTS if pair and is_demo(pair.drafter.checkpoint) else SHIPPED_PROMPTS)


def start_benchmark(request: BenchRequest, api_key: str = "") -> int:
    """Returns the run's id."""
    if request.url:
        _check_attachment(request, api_key.strip())
    else:
        _check_models(request)
    return start_job(BENCHMARK, request, {API_KEY: api_key.strip()} if api_key.strip() else {})


def _check_attachment(request: BenchRequest, api_key: str) -> None:
    if not re.fullmatch(r"[!-~]*", api_key):
        raise InputError("The API key has spaces or other characters that a key cannot have. Paste it again.")
    allowed = allowed_urls()
    for url in request.urls:
        if allowed is not None and url not in map(server_root, allowed):
            named = ", ".join(allowed) or "none; see --allow-url"
            raise InputError(f"{url} is not among the servers that this dashboard may use ({named}).")


def _check_models(request: BenchRequest) -> None:
    if not request.target:
        raise InputError("A benchmark needs a target, or the URL of a running server.")
    target = open_model(request.target)
    require_weights(target)
    if not request.engine.is_server:
        require_runnable_target(read_target(target), rolls_back=request.engine is Engine.TORCH)
    if Method.DFLASH in request.methods:
        pair, config = open_requested_pair(request)
        require_weights(pair.drafter.checkpoint)
        require_block_size(config["block_size"] or 0)
        findings = review_config(pair, config)
        if request.engine.is_server:
            findings = for_engine(findings, request.engine)
        else:
            require_modelled(pair, config)
        require_no_errors(findings, pair)
        if request.engine is Engine.SGLANG and request.draft_lengths and serving_method(config) == "dspark":
            raise InputError("SGLang takes a DSpark drafter's draft length from its config, so it cannot be swept.")
        for location in request.rivals:
            open_ranked_drafter(location, pair, config)
    if Method.MTP in request.methods and not read_target(target).mtp_layers:
        raise InputError(f"{target.name} has no MTP head of its own.")
    if Method.MTP in request.methods and (missing := read_target(target).missing_mtp):
        raise InputError(f"{missing} Use a copy of the target that has its mtp tensors.")
    if Method.EAGLE3 in request.methods:
        require_weights(eagle := open_model(request.eagle3 or ""))
        if kind_of(eagle) is not Kind.EAGLE3:
            raise InputError(f"{eagle.name} is not an EAGLE-3 drafter ({kind_of(eagle).label}).")
    if request.engine in (Engine.VLLM, Engine.SGLANG):
        DIALECTS[request.engine].program()
    require_fit(request)
