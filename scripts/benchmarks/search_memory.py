"""The search's memory at 64 layers, hidden 5120, 8 taps and a vocabulary of 248,320, in float32 with random weights.

python -m scripts.benchmarks.search_memory

It searches layers until the cache of projections is full and evicting, then the mask token, and then replays.
The drafter has one narrow layer, so that this takes minutes on a CPU. It needs 11 GB of memory and 4 GB of disk.
"""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from dflash_core.api import generate_config, open_pair
from dflash_core.calibration import dimensions
from dflash_core.calibration.block_dimensions import mask_token_dimension
from dflash_core.calibration.scorer import PROJECTION_CACHE_BYTES, Scorer, ScoringWeights
from dflash_core.calibration.search import Search
from dflash_core.decode.load_drafter import build_proposer
from dflash_core.decode.packed import fast_linear
from dflash_core.decode.speculation import Speculation
from dflash_core.families.base.guesses import spaced
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.pair.examples import SHAPES_DRAFTER, SHAPES_TARGET
from dflash_core.replay.replay import Shortlist, step_counts
from dflash_core.target.layer_types import FULL
from scripts.reporter import MemoryReporter
from scripts.synthetic import PROMPT_TOKENS, random_trace, random_weights

TAPS, PROMPTS, REPLAYED_TOKENS = 8, 16, 8


def resident_bytes(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def main(folder: Path) -> None:
    pair = open_pair(SHAPES_DRAFTER, SHAPES_TARGET)
    target, taps = pair.target, tuple(spaced(1, 61, TAPS))
    published = generate_config(pair).spec
    assert isinstance(published, DrafterSpec)
    spec = replace(published, target_layer_ids=taps, layer_types=(FULL,), intermediate_size=1024)
    embedding = torch.randn(target.vocab_size, spec.hidden_size)  # It serves as the head too.
    sequences = random_trace(folder, PROMPTS, target.num_hidden_layers, embedding)
    weights = random_weights(spec, embedding)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    loaded = resident_bytes("VmRSS")

    proposer = build_proposer(spec, weights, embedding, fast_linear(embedding))
    shortlist = Shortlist(proposer, embedding, sequences)
    scorer = Scorer(lambda: ScoringWeights(proposer, weights["fc.weight"], shortlist))
    search = Search(scorer, spec, (), MemoryReporter())
    for dimension in dimensions.layer_dimensions(TAPS, target.num_hidden_layers):
        was_full = scorer.projections.currsize > 0.99 * PROJECTION_CACHE_BYTES
        search.search_dimension(dimension, sequences, thorough=False)
        if was_full:
            break
    search.search_dimension(mask_token_dimension(target, spec, lambda: embedding), sequences, thorough=False)
    cut = [replace(each, tokens=each.tokens[: PROMPT_TOKENS + REPLAYED_TOKENS]) for each in sequences]
    step_counts(Speculation(proposer, spec.drafts), shortlist, cut, REPLAYED_TOKENS)
    print(
        f"Drafter, embedding and head: {loaded / 1e9:.2f} GB. Projections: {scorer.projections.currsize / 1e9:.2f} GB."
    )
    print(
        f"The search's peak beyond the drafter, embedding and head: {(resident_bytes('VmHWM') - loaded) / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
