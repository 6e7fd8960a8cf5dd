"""llama.cpp's own server under `llama-server`'s flags, for the tests and benchmarks.

The server is inside xllamacpp, a third party's binding, because conda-forge's llama.cpp predates DFlash. A flag that is
not listed here is refused, so a command that runs uses no other.
"""

import argparse
import os
import signal

import xllamacpp as llama


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("-md", "--model-draft")
    parser.add_argument(
        "--spec-type", choices=["draft-dflash", "draft-dspark", "draft-eagle3", "draft-mtp", "ngram-simple"]
    )
    parser.add_argument("--spec-draft-p-min", type=float)
    for size in "nm":
        parser.add_argument(f"--spec-ngram-simple-size-{size}", type=int)
    parser.add_argument("-fa", "--flash-attn", choices=["on", "off"])
    parser.add_argument("--host", default="127.0.0.1")
    for flags in (("--port",), ("--spec-draft-n-max",), ("-c", "--ctx-size"), ("-np", "--parallel"), ("--cache-ram",)):
        parser.add_argument(*flags, type=int)
    for flags in (("-b", "--batch-size"), ("-t", "--threads"), ("-lv", "--verbosity")):
        parser.add_argument(*flags, type=int)
    for flags in (("-ctk", "--cache-type-k"), ("-ctv", "--cache-type-v")):
        parser.add_argument(*flags, choices=["f32", "f16", "bf16", "q8_0", "q5_1", "q4_0"])
    for flag in ("--jinja", "--metrics", "--no-warmup"):
        parser.add_argument(flag, action="store_true")
    given, params = parser.parse_args(), llama.CommonParams()

    params.model.path, params.hostnames = given.model, [given.host]
    params.api_keys = list(filter(None, [os.environ.get("LLAMA_API_KEY")]))
    params.endpoint_metrics, params.warmup = given.metrics, not given.no_warmup
    # Its threads spin while they wait for each other, so on a busy machine two are far slower than one.
    threads = given.threads or int(os.environ.get("OMP_NUM_THREADS") or len(os.sched_getaffinity(0)))
    draft = params.speculative.draft
    for processors in (params.cpuparams, params.cpuparams_batch, draft.cpuparams, draft.cpuparams_batch):
        processors.n_threads = threads
    switches = {"on": "ENABLED", "off": "DISABLED", None: "AUTO"}
    params.flash_attn_type = llama.llama_flash_attn_type[f"LLAMA_FLASH_ATTN_TYPE_{switches[given.flash_attn]}"]
    numbers = {
        "port": given.port,
        "n_ctx": given.ctx_size,
        "n_parallel": given.parallel,
        "cache_ram_mib": given.cache_ram,
        "n_batch": given.batch_size,
        "verbosity": given.verbosity,
    }
    for name, value in numbers.items():
        if value is not None:
            setattr(params, name, value)
    for name in ("cache_type_k", "cache_type_v"):
        if kind := getattr(given, name):
            setattr(params, name, llama.ggml_type[f"GGML_TYPE_{kind.upper()}"])
    if given.spec_type:
        kind, lookup = given.spec_type.upper().replace("-", "_"), params.speculative.ngram_simple
        params.speculative.types = [llama.common_speculative_type[f"COMMON_SPECULATIVE_TYPE_{kind}"]]
        draft.mparams.path, draft.n_max = given.model_draft or "", given.spec_draft_n_max or draft.n_max
        draft.p_min = given.spec_draft_p_min or draft.p_min
        lookup.size_n = given.spec_ngram_simple_size_n or lookup.size_n
        lookup.size_m = given.spec_ngram_simple_size_m or lookup.size_m
    server = llama.Server(params)
    print(f"Listening on {server.listening_address}", flush=True)
    signal.pause()


if __name__ == "__main__":
    main()
