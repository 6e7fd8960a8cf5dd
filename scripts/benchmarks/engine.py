"""The built-in engine beside the authors' dflash package: same pair, prompts and dtype, taking turns.

python -m scripts.benchmarks.engine [--prompts N] [--max-new-tokens N]

The package runs twice: on the very target that we run, whose weights are packed for the CPU, and on a stock one.
The first compares the engines. The second is what a user of the package would see.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from dflash.model import DFlashDraftModel, dflash_generate

from dflash_core.api import generate_config, open_pair
from dflash_core.decode.fixed.preparing import prepared_workspace
from dflash_core.decode.generate import Decoder
from dflash_core.decode.load_drafter import build_proposer, read_weights
from dflash_core.decode.load_target import choose_dtype, load_target
from dflash_core.decode.machine import used_gpu_names
from dflash_core.decode.speculation import Speculation
from dflash_core.decode.target import TargetModel
from dflash_core.hardware.gpus import describe_hardware
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_FOLDER, DEMO_PROMPTS, DEMO_TARGET
from dflash_core.prompts.reading import load_prompts
from dflash_core.runs.request import GREEDY
from scripts.reporter import MemoryReporter


def now_s() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


@dataclass
class Contestant:
    name: str
    generate: Callable[[list[int]], list[int]]
    answers: list[list[int]] = field(default_factory=list)
    total_s: float = 0

    def answer(self, prompt: list[int]) -> None:
        started = now_s()
        self.answers.append(self.generate(prompt))
        self.total_s += now_s() - started

    @property
    def tokens_per_s(self) -> float:
        return sum(map(len, self.answers)) / self.total_s


def compare(count: int, limit: int, dtype_name: str = "auto") -> dict[str, Any]:
    pair, dtype, quiet = open_pair(DEMO_DRAFTER, DEMO_TARGET), choose_dtype(dtype_name), MemoryReporter().stage
    spec = generate_config(pair).spec
    target, chat = load_target(pair.target.checkpoint, dtype, quiet)
    weights = read_weights(pair.drafter, target.embedding, quiet)
    proposer = build_proposer(spec, weights, target.embedding, target.model.get_output_embeddings())
    stock, _ = load_target(pair.target.checkpoint, dtype, quiet, pack=False)
    drafter = DFlashDraftModel.from_pretrained(DEMO_FOLDER, dtype=dtype).to(stock.device).eval()

    prompts = [chat.encode(prompt, {}) for prompt in load_prompts(DEMO_PROMPTS)[:count]]
    speculation, reporter = Speculation(proposer, spec.drafts), MemoryReporter()
    workspace = prepared_workspace(target, list(map(len, prompts)), limit, GREEDY, [speculation], reporter)

    def lens(prompt: list[int]) -> list[int]:
        decoder = Decoder(target, prompt, limit, GREEDY, speculation, workspace)
        return [token for step in decoder.steps() for token in step.tokens]

    def package(on: TargetModel, prompt: list[int]) -> list[int]:
        given = torch.tensor([prompt], device=on.device)
        return list(dflash_generate(drafter, on.model, given, limit, list(on.stop_tokens))[0, len(prompt) :].tolist())

    ours, same, usual = contestants = [
        Contestant("DFlash Lens", lens),
        Contestant("dflash package, same target", partial(package, target)),
        Contestant("dflash package, stock target", partial(package, stock)),
    ]
    for each in contestants:
        each.generate(prompts[0])
    for index, prompt in enumerate(prompts):
        for turn in range(len(contestants)):
            contestants[(index + turn) % len(contestants)].answer(prompt)
    figures: dict[str, Any] = {
        "conditions": f"{describe_hardware(used_gpu_names())}; {dtype}; {count} prompts, {limit} new tokens at most",
        "the same answers": ours.answers == same.answers == usual.answers,
    }
    return figures | {
        "our step": reporter.facts.decoding_step,
        **{each.name: f"{each.tokens_per_s:.1f} tokens/s" for each in contestants},
        "ratio, same target": round(ours.tokens_per_s / same.tokens_per_s, 2),
        "ratio, stock target": round(ours.tokens_per_s / usual.tokens_per_s, 2),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=12)
    parser.add_argument("--max-new-tokens", type=int, default=88)
    arguments = parser.parse_args()
    for name, figure in compare(arguments.prompts, arguments.max_new_tokens).items():
        print(f"{name}: {figure}")
