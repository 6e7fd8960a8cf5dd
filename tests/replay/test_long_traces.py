"""A long trace is written and read in pieces, and gives the steps that live decoding takes."""

import pytest
import torch

from dflash_core.api import generate_config
from dflash_core.decode import batch
from dflash_core.decode.drafters.layers import Context
from dflash_core.replay import replay, trace_file
from dflash_core.replay.sources import builtin
from dflash_core.replay.trace_file import TracedPrompt
from tests.support.in_process import ran
from tests.support.jobs import asking, steps_of
from tests.support.tiny import tiny_pair

PIECE, WINDOW = 32, 12
TOKENS = torch.randint(97, (400,), generator=torch.Generator().manual_seed(0)).tolist()
PROMPTS = asking(*(" ".join(map(str, TOKENS[:length])) for length in (400, 290, 9)))
SLIDING = {"sliding_window": WINDOW, "use_sliding_window": True}


@pytest.fixture
def reads(monkeypatch):
    """The positions of each read of a trace."""
    found, outputs = [], TracedPrompt.outputs

    def counted(sequence, *arguments):
        found.append(len(result := outputs(sequence, *arguments)))
        return result

    for module in (batch, replay, trace_file):
        monkeypatch.setattr(module, "PASS_TOKENS", PIECE)
    monkeypatch.setattr(builtin, "SPOOL_BYTES", 1000)
    monkeypatch.setattr(TracedPrompt, "outputs", counted)
    return found


@pytest.mark.parametrize(
    ("settings", "reads_all"),
    [
        ({}, True),
        (SLIDING | {"layer_types": ["sliding_attention", "full_attention"]}, True),
        (SLIDING | {"layer_types": ["sliding_attention"] * 2}, False),
    ],
)
def test_replay_in_pieces_takes_the_steps_of_a_drafter_that_looks_at_everything(
    tmp_path, reads, monkeypatch, settings, reads_all
):
    pair = tiny_pair(tmp_path, "qwen3.5")
    work = {"prompts": PROMPTS, "max_new_tokens": 20, "draft_lengths": [3], "tree_budgets": [40]}
    work["config"] = generate_config(pair).with_values(settings)
    replayed = steps_of(ran(pair, engine="replay", **work))
    assert max(reads) == PIECE and (sum(reads) > 2 * 700) == reads_all
    monkeypatch.setattr(Context, "within", lambda context, _window: range(context.keys.shape[3]))
    assert replayed == steps_of(ran(pair, engine="torch", **work))
