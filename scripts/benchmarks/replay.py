"""Replay beside the live engine on the demo pair: the same steps, and how much sooner. Loading is outside both times.

python -m scripts.benchmarks.replay
"""

import time

from dflash_core.api import generate_config, open_pair
from dflash_core.calibrate.replay import replay
from dflash_core.calibrate.shortlist import Shortlist
from dflash_core.calibrate.trace import Trace
from dflash_core.decode.generate import Decoder, Speculation
from dflash_core.decode.load_drafter import build_proposer, read_weights
from dflash_core.decode.load_target import load_target
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_PROMPTS, DEMO_TARGET
from dflash_core.workload.prompts import load_prompts
from dflash_core.workload.request import JobRequest, Sampling
from scripts.reporter import MemoryReporter

NEW_TOKENS = 88
TREE_BUDGET = 16


def main() -> None:
    pair, reporter = open_pair(DEMO_DRAFTER, DEMO_TARGET), MemoryReporter()
    spec = generate_config(pair).spec
    request = JobRequest(prompts=load_prompts(DEMO_PROMPTS), max_new_tokens=NEW_TOKENS, dtype="float32")
    trace = Trace(pair.target, request, reporter)
    sequences = trace.sequences(spec.target_layer_ids)
    target, _ = load_target(pair.target.checkpoint, trace.dtype, reporter.stage)
    weights = read_weights(pair.drafter, target.embedding, reporter.stage)
    proposer = build_proposer(spec, weights, target.embedding, target.model.get_output_embeddings())
    prompts = [each.tokens[: each.prompt_length].tolist() for each in sequences]
    for name, budget in (("Chain", 0), (f"Tree of {TREE_BUDGET}", TREE_BUDGET)):
        speculation = Speculation(proposer, spec.drafts, budget)
        started = time.perf_counter()
        live = [list(Decoder(target, prompt, NEW_TOKENS, Sampling(), speculation).steps()) for prompt in prompts]
        live_s, started = time.perf_counter() - started, time.perf_counter()
        shortlist = Shortlist(proposer, trace.embedding_and_lm_head()[1], sequences)
        replayed = [steps for _, steps in replay(speculation, shortlist, sequences, NEW_TOKENS)]
        replay_s = time.perf_counter() - started
        verified = [step for steps in live for step in steps[1:]]
        print(
            f"{name}: live {live_s:.1f} s, replay {replay_s:.1f} s, ratio {live_s / replay_s:.1f}; acceptance length "
            f"{sum(len(step.tokens) for step in verified) / len(verified):.2f}; "
            f"{sum(a == b for a, b in zip(live, replayed, strict=True))} of {len(live)} prompts agree step for step"
        )


if __name__ == "__main__":
    main()
