"""Runs in vLLM's interpreter: starts its engine with each drafter, and writes steps.json into the drafter's folder.

Standard input has the target, the prompts' tokens, and each drafter's speculative config. vLLM is imported only once.
"""

import gc
import json
import os
import sys
import traceback
from pathlib import Path

import vllm.v1.worker.cpu_worker  # noqa: F401
from vllm import LLM, SamplingParams
from vllm.v1.spec_decode.metrics import SpecDecodingStats

gc.disable()  # A collection in a fork would copy most of its memory.
given = json.load(sys.stdin)


def write_steps_and_exit(speculation):
    """Shutting the engine down would take seconds."""
    steps, observe = [], SpecDecodingStats.observe_draft

    def observing(self, num_draft_tokens, num_accepted_tokens):
        steps[-1].append(num_accepted_tokens)
        observe(self, num_draft_tokens, num_accepted_tokens)

    SpecDecodingStats.observe_draft = observing
    limits = {"max_model_len": 256, "max_num_seqs": 1, "max_num_batched_tokens": 256, "enable_prefix_caching": False}
    engine = LLM(
        given["target"],
        dtype="float32",
        enforce_eager=True,
        kv_cache_memory_bytes=2**26,
        disable_log_stats=False,
        speculative_config=speculation,
        **limits,
    )
    for tokens in given["prompts"]:
        steps.append([])
        engine.generate(
            {"prompt_token_ids": tokens}, SamplingParams(temperature=0, max_tokens=given["new_tokens"]), use_tqdm=False
        )
    Path(speculation["model"], "steps.json").write_text(json.dumps(steps))
    os._exit(0)


for speculation in given["speculations"]:
    if not os.fork():
        try:
            write_steps_and_exit(speculation)
        except Exception:
            traceback.print_exc()
        os._exit(0)
    os.wait()
