"""The built-in engine beside the authors' dflash package: same pair, prompts and dtype, taking turns.

python -m scripts.benchmarks.engine [--prompts N] [--max-new-tokens N]
"""

import argparse
import time
from collections import Counter, defaultdict

import torch
from dflash.model import DFlashDraftModel, dflash_generate

from dflash_core.api import generate_config, open_pair
from dflash_core.decode.generate import Decoder, Speculation
from dflash_core.decode.load_drafter import build_proposer, read_weights
from dflash_core.decode.load_target import choose_dtype, load_target
from dflash_core.measure.gpus import describe_hardware, visible_gpus
from dflash_core.measure.prompts import load_prompts
from dflash_core.measure.request import Sampling
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_FOLDER, DEMO_PROMPTS, DEMO_TARGET
from scripts.reporter import MemoryReporter

OURS, THEIRS = "DFlash Lens", "dflash package"


def main(count: int, limit: int) -> None:
    pair, dtype, quiet = open_pair(DEMO_DRAFTER, DEMO_TARGET), choose_dtype("auto"), MemoryReporter().stage
    spec = generate_config(pair).spec
    target, chat = load_target(pair.target.checkpoint, dtype, quiet)
    weights = read_weights(pair.drafter, target.embedding, quiet)
    proposer = build_proposer(spec, weights, target.embedding, target.model.get_output_embeddings())
    stock, _ = load_target(pair.target.checkpoint, dtype, quiet, pack=False)
    drafter = DFlashDraftModel.from_pretrained(DEMO_FOLDER, dtype=dtype).to(stock.device).eval()

    def ours(prompt: list[int]) -> list[int]:
        decoder = Decoder(target, prompt, limit, Sampling(), Speculation(proposer, spec.drafts))
        return [token for step in decoder.steps() for token in step.tokens]

    def theirs(prompt: list[int]) -> list[int]:
        given = torch.tensor([prompt], device=stock.device)
        return list(
            dflash_generate(drafter, stock.model, given, limit, list(stock.stop_tokens))[0, len(prompt) :].tolist()
        )

    engines = [(OURS, ours), (THEIRS, theirs)]
    prompts = [chat.encode(prompt, None) for prompt in load_prompts(DEMO_PROMPTS)[:count]]
    for _, engine in engines:
        engine(prompts[0])
    seconds: defaultdict[str, float] = defaultdict(float)
    tokens: Counter[str] = Counter()
    same = 0
    for index, prompt in enumerate(prompts):
        answers = []
        for name, engine in engines[:: -1 if index % 2 else 1]:
            started = time.perf_counter()
            answers.append(engine(prompt))
            seconds[name] += time.perf_counter() - started
            tokens[name] += len(answers[-1])
        same += answers[0] == answers[1]
    speed = {name: tokens[name] / seconds[name] for name in (OURS, THEIRS)}
    print(f"{describe_hardware(visible_gpus())}; {dtype}; {same} of {len(prompts)} answers are the same")
    print(*(f"{name}: {value:.1f} tokens/s" for name, value in speed.items()), sep="\n")
    print(f"Ratio: {speed[OURS] / speed[THEIRS]:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=12)
    parser.add_argument("--max-new-tokens", type=int, default=88)
    arguments = parser.parse_args()
    main(arguments.prompts, arguments.max_new_tokens)
