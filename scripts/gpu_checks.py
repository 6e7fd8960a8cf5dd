"""What only a GPU can show: `make test-gpu PYTHON=...`. It builds its models on the spot and downloads nothing.

`--rehearse` runs the same code on the CPU with small models. That shows that the script works, and nothing about CUDA.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import torch
import transformers

from dflash_core.api import InputError, generate_config, open_pair
from dflash_core.calibrate import questions
from dflash_core.calibrate.scorer import Scorer
from dflash_core.calibrate.search import Search
from dflash_core.calibrate.shortlist import Shortlist
from dflash_core.decode.generate import Decoder, Speculation
from dflash_core.decode.load_drafter import build_proposer
from dflash_core.decode.proposer import DraftState, Proposer
from dflash_core.decode.target import TargetModel, TargetState, check_rollback
from dflash_core.measure.gpus import describe_hardware, visible_gpus
from dflash_core.measure.request import Sampling
from dflash_core.pair.examples import SHAPES_DRAFTER, SHAPES_TARGET
from dflash_core.pair.spec import FULL, LINEAR, SLIDING, DrafterSpec
from scripts.reporter import MemoryReporter
from scripts.synthetic import random_trace, random_weights

PAIR = open_pair(SHAPES_DRAFTER, SHAPES_TARGET)
REAL_SPEC = generate_config(PAIR).spec
REAL_HYBRID = PAIR.target.checkpoint.config.content["text_config"] if PAIR.target.checkpoint.config else {}
SMALL: dict[str, Any] = {
    "hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32,
    "vocab_size": 512,
}  # fmt: skip
SMALL_TARGET: dict[str, Any] = SMALL | {"num_hidden_layers": 4, "initializer_range": 0.1, "eos_token_id": None}
SMALL_HYBRID = REAL_HYBRID | SMALL_TARGET | {"layer_types": [LINEAR, LINEAR, FULL, LINEAR], "head_dim": 256}
SMALL_HYBRID |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
SMALL_SPEC = replace(
    REAL_SPEC, **SMALL, layer_types=(SLIDING, FULL), sliding_window=8, target_layer_ids=(0, 2), mask_token_id=3
)
CONTEXT_TOKENS, CALIBRATION_PROMPTS, REPEATS = 1024, 18, 10
BFLOAT16_ERROR = 0.05
"""Relative to the logits' norm."""


def require(holds: bool, what: str) -> None:
    print(f"{'ok' if holds else 'FAILED'}: {what}", flush=True)
    if not holds:
        sys.exit(1)


def built(
    config: Any, spec: DrafterSpec, dtype: torch.dtype, device: str
) -> tuple[TargetModel, Proposer, torch.Tensor]:
    """A target, its drafter, and that drafter's fc."""
    torch.manual_seed(0)
    with torch.device(device):
        target = TargetModel(transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).requires_grad_(False))
    weights = random_weights(spec, target.embedding)
    proposer = build_proposer(spec, weights, target.embedding, target.model.get_output_embeddings(), pack=False)
    return target, proposer, weights["fc.weight"]


@torch.inference_mode()
def check_decoding(config: Any, device: str) -> None:
    name, drafts = config.model_type, 5
    try:
        budgets = [0] if LINEAR in check_rollback(config) else [0, 12]
    except InputError as refusal:
        print(f"skipped: {refusal}")
        return
    tokens = torch.arange(10, 60, device=device)
    for dtype in (torch.float32, torch.bfloat16):
        target, proposer, _ = built(config, SMALL_SPEC, dtype, device)
        expected = target.model.generate(tokens[None], max_new_tokens=24, do_sample=False, pad_token_id=0)[0, -24:]
        for budget in budgets:
            for sampling in (Sampling(), Sampling(temperature=0.8, top_p=0.9, top_k=50)):
                decoder = Decoder(target, tokens.tolist(), 24, sampling, Speculation(proposer, drafts, budget))
                found = [token for step in decoder.steps() for token in step.tokens]
                is_exact = dtype == torch.float32 and not sampling.temperature
                how = f"{name}, {dtype}, tree budget {budget}, temperature {sampling.temperature}"
                require(
                    found == expected.tolist() if is_exact else len(found) == 24,
                    f"{how}: {'equals generate' if is_exact else 'runs'}",
                )
        whole, errors = target.model(tokens[None]).logits[0].float(), []
        for accepted in range(drafts + 1):
            state = TargetState(target, len(tokens), drafts=drafts)
            state.prefill(tokens[:20])
            state.score(torch.cat([tokens[20 : 21 + accepted], tokens[: drafts - accepted]]))
            state.keep(drafts + 1, list(range(accepted + 1)))
            logits, true = state.score(tokens[21 + accepted : 22 + accepted]).logits[0], whole[21 + accepted]
            errors.append(float((logits - true).norm() / true.norm()))
        limit = BFLOAT16_ERROR if dtype == torch.bfloat16 else BFLOAT16_ERROR / 10
        require(max(errors) < limit, f"{name}, {dtype}: logits after every rollback are within {max(errors):.1e}")


def check_nvml() -> None:
    gpu = visible_gpus()[0]
    readings = {  # With how far each may move between the two looks.
        "memory.total": (gpu.memory_total_bytes and gpu.memory_total_bytes / 2**20, 1),
        "memory.used": (gpu.memory_used_bytes and gpu.memory_used_bytes / 2**20, 64),
        "utilization.gpu": (gpu.utilisation_percent, 20),
        "power.draw": (gpu.power_w, 30),
        "temperature.gpu": (gpu.temperature_c, 3),
    }
    command = ["nvidia-smi", f"--id={gpu.uuid}", f"--query-gpu={','.join(readings)}", "--format=csv,noheader,nounits"]
    answers = subprocess.check_output(command, text=True).strip().split(", ")
    for (name, (ours, slack)), theirs in zip(readings.items(), answers, strict=True):
        agrees = ours is None if theirs.startswith("[") else ours is not None and abs(ours - float(theirs)) <= slack
        require(agrees, f"{name} is {ours} by NVML and {theirs} by nvidia-smi")


def seconds(work: Callable[[], object]) -> float:
    wait: Callable[[], None] = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started


@torch.inference_mode()
def time_steps(config: Any, spec: DrafterSpec, device: str) -> None:
    target, proposer, fc = built(config, spec, torch.bfloat16, device)
    try:
        drafts = spec.drafts if check_rollback(config) else 0
    except InputError:
        drafts = 0
        print("This transformers cannot roll a hybrid back, so the verify step is timed without that.")
    tokens = torch.randint(len(target.embedding), (CONTEXT_TOKENS,), device=device)
    state = TargetState(target, 2 * CONTEXT_TOKENS, spec.target_layer_ids, drafts)
    context = DraftState(proposer, CONTEXT_TOKENS)
    if (taps := state.prefill(tokens).taps) is not None:
        context.extend(taps)

    def verify() -> None:
        state.score(tokens[: spec.block_size])
        state.keep(spec.block_size, [0, 1, 2])

    for name, step in (("draft", lambda: context.draft(tokens[:1], spec.drafts)), ("verify", verify)):
        print(
            f"A {name} step at {CONTEXT_TOKENS} tokens: {1000 * median(seconds(step) for _ in range(REPEATS)):.1f} ms"
        )

    layers, head = len(target.layers), target.model.get_output_embeddings().weight
    with tempfile.TemporaryDirectory() as folder:
        sequences = random_trace(Path(folder), CALIBRATION_PROMPTS, layers, target.embedding)
        search = Search(Scorer(proposer, fc, Shortlist(proposer, head, sequences)), spec, (), MemoryReporter())
        asked = [
            questions.mask_question(PAIR.target, target.embedding),
            *questions.layer_questions(len(spec.target_layer_ids), layers),
            *questions.rope_questions(PAIR.target, spec),
            *questions.attention_questions(spec, len(sequences[0].tokens)),
        ]
        # Random weights never settle, so the rounds are fixed at what trained drafters take.
        taken = seconds(
            lambda: [search.ask(q, sequences, thorough) for thorough in (False, False, True) for q in asked]
        )
    print(
        f"A calibration's search on {CALIBRATION_PROMPTS} prompts, two quick rounds and a thorough one: {taken:.0f} s"
    )


def main(rehearse: bool) -> None:
    device = "cpu" if rehearse else "cuda"
    print(f"{describe_hardware(visible_gpus())}; torch {torch.__version__}; transformers {transformers.__version__}")
    if not rehearse:
        require(torch.cuda.is_available() and bool(visible_gpus()), "CUDA and NVML both find a GPU")
        check_nvml()
    hybrid = transformers.Qwen3_5TextConfig
    for config in (transformers.Qwen3Config(**SMALL_TARGET), hybrid(**SMALL_HYBRID)):
        check_decoding(config, device)
    print("Small models" if rehearse else "Qwen3.6-27B's sizes, which need 65 GB,", "with random weights: times only.")
    time_steps(hybrid(**SMALL_HYBRID if rehearse else REAL_HYBRID), SMALL_SPEC if rehearse else REAL_SPEC, device)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    main(parser.parse_args().rehearse)
