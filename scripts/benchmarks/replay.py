"""Replay beside the live engine, for each family: the same steps, and how much sooner. Loading is outside both times.

    python -m scripts.benchmarks.replay

The demo's target has no MTP head, so that one runs on a random hybrid, as deep as Qwen3.6-27B and far narrower.
"""

import tempfile
import time
from pathlib import Path

from dflash_core.decode.drafters.proposer import Proposer
from dflash_core.decode.generate import Decoder
from dflash_core.decode.load_drafter import load_source
from dflash_core.decode.load_target import load_target
from dflash_core.decode.speculation import Speculation
from dflash_core.pair.examples import DEMO_FOLDER, DEMO_PROMPTS, DEMO_TARGET
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import open_model, open_pair
from dflash_core.prompts.reading import load_prompts
from dflash_core.replay.replay import Shortlist, replay
from dflash_core.replay.trace import Trace
from dflash_core.runs.contender import Contender
from dflash_core.runs.request import JobRequest, Method, Sampling
from dflash_core.target.target import read_target
from scripts.demo_prompts import TRAINED
from scripts.mtp_targets import write_narrow_hybrid
from scripts.reporter import MemoryReporter

NEW_TOKENS = 88
TREE_BUDGET = 16


def compare(contenders: dict[str, Contender]) -> None:
    """They all have one target."""
    reporter, described = MemoryReporter(), next(iter(contenders.values())).target
    request = JobRequest(prompts=load_prompts(DEMO_PROMPTS), max_new_tokens=NEW_TOKENS, dtype="float32")
    trace = Trace(described, request, reporter)
    sequences = trace.sequences(sorted({tap for each in contenders.values() for tap in each.taps}))
    target, _ = load_target(described.checkpoint, trace.dtype, reporter.stage)
    prompts = [each.tokens[: each.prompt_length].tolist() for each in sequences]

    for name, contender in contenders.items():
        source, own_head = load_source(
            contender, target.embedding, target.model.get_output_embeddings(), reporter.stage
        )
        head = trace.embedding_and_lm_head()[1] if own_head is None else own_head
        for budget in [0, TREE_BUDGET] if contender.builds_trees else [0]:
            speculation = Speculation(source, contender.usual_drafts, budget)
            started = time.perf_counter()
            live = [list(Decoder(target, prompt, NEW_TOKENS, Sampling(), speculation).steps()) for prompt in prompts]
            live_s, started = time.perf_counter() - started, time.perf_counter()
            shortlist = Shortlist(source, head, sequences) if isinstance(source, Proposer) else None
            replayed = [steps for _, steps in replay(speculation, shortlist, sequences, NEW_TOKENS)]
            replay_s = time.perf_counter() - started

            verified = [step for steps in live for step in steps[1:]]
            print(
                f"{name}, {speculation.drafts} drafts, tree of {budget}: live {live_s:.1f} s, replay {replay_s:.2f} s, "
                f"ratio {live_s / replay_s:.1f}; acceptance length "
                f"{sum(len(step.tokens) for step in verified) / len(verified):.2f}; "
                f"{sum(a == b for a, b in zip(live, replayed, strict=True))} of {len(live)} agree step for step",
                flush=True,
            )


def main() -> None:
    folders = {"DFlash": DEMO_FOLDER, "DSpark": TRAINED / "dspark", "EAGLE-3": TRAINED / "eagle3"}
    pairs = {name: open_pair(str(folder), DEMO_TARGET) for name, folder in folders.items()}
    lookup = {"n-gram": Contender(Method.NGRAM, pairs["DFlash"].target)}
    compare({name: Contender.of(pair, generate_config(pair)) for name, pair in pairs.items()} | lookup)
    with tempfile.TemporaryDirectory() as folder:
        write_narrow_hybrid(Path(folder))
        compare({"MTP": Contender(Method.MTP, read_target(open_model(folder)))})


if __name__ == "__main__":
    main()
