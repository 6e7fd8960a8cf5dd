"""Replay of one long prompt with Qwen3.6-27B's drafter at its real sizes, in float32 with random weights.

    python -m scripts.benchmarks.long_replay

The drafter needs each position's keys and values once, and its one full layer reads them at each step. So its work can
grow at most as the context does. This needs 20 GB of memory and 4 GB of disk.
"""

import tempfile
import time
from pathlib import Path

import torch

from dflash_core.decode.load_drafter import build_proposer
from dflash_core.decode.packed import fast_linear
from dflash_core.decode.speculation import Speculation
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.replay.replay import Shortlist, context_of, replay_batch
from dflash_core.replay.trace_file import States, read_traced, write_traced
from scripts.benchmarks.search_memory import resident_bytes
from scripts.qwen27b import CONFIG, PAIR
from scripts.synthetic import random_weights

CONTEXTS, ANSWER_TOKENS, PIECE_TOKENS = (2048, 20480, 32768), 9, 1024


@torch.inference_mode()
def main(folder: Path) -> None:
    spec = CONFIG.spec
    assert isinstance(spec, DrafterSpec)
    embedding = torch.randn(PAIR.target.vocab_size, spec.hidden_size)  # It serves as the head too.
    proposer = build_proposer(spec, random_weights(spec, embedding), embedding, fast_linear(embedding))
    taps, piece = spec.target_layer_ids, torch.randn(PIECE_TOKENS, len(spec.target_layer_ids), spec.hidden_size)
    first: tuple[float, float] | None = None
    for length in CONTEXTS:
        tokens, path = torch.randint(len(embedding), (length + ANSWER_TOKENS,)).tolist(), folder / "trace.safetensors"
        states = States(
            taps, spec.hidden_size, piece.dtype, [*[piece] * (length // PIECE_TOKENS), piece[:ANSWER_TOKENS]]
        )
        write_traced(path, tokens, states, frozenset(taps), {"prompt_length": str(length)})
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
        loaded, batch = resident_bytes("VmRSS"), [read_traced(0, path, embedding.device, embedding.dtype)]
        shortlist, started = Shortlist(proposer, embedding, batch), time.perf_counter()
        context = context_of(proposer, batch)
        context_s, started = time.perf_counter() - started, time.perf_counter()
        (steps,) = replay_batch(proposer, Speculation(proposer, spec.drafts), shortlist, batch, context, ANSWER_TOKENS)
        step_s, peak = (time.perf_counter() - started) / (len(steps) - 1), resident_bytes("VmHWM") - loaded
        first = first or (context_s, step_s)
        print(
            f"{length:,} tokens, {length / CONTEXTS[0]:.0f} times the first: the context takes {context_s:.1f} s "
            f"({context_s / first[0]:.1f} times), a step {step_s:.2f} s ({step_s / first[1]:.2f} times), and the peak "
            f"is {peak / 1e9:.2f} GB beyond the weights",
            flush=True,
        )
        del context


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
