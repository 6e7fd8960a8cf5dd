"""The two ways in which llama.cpp drafts otherwise than vLLM and we do, so that a comparison is like for like."""

import torch

from dflash_core.decode.drafters import ngram
from dflash_core.decode.drafters.chained import ChainedProposer
from dflash_core.decode.drafters.proposer import DraftState
from dflash_core.decode.tree import chain
from dflash_core.runs.request import NGRAM_SIZES

SIZE = min(NGRAM_SIZES)


def begin_with_the_first_token(proposer, first_token, capacity):
    """Its MTP context has one entry more: the first token, beside a state of zeros."""
    state = DraftState(proposer, capacity + 1)
    state.extend(torch.zeros(1, proposer.embedding.shape[1]), torch.tensor([first_token]))
    return state


def propose_after_the_latest_match(text, anchor, speculation, room):
    """Its lookup takes one size, and the latest match that lies inside the text before the anchor."""
    before, ending = text.tokens[:-1], text.tokens[-SIZE:]
    ends = (end for end in range(len(before) - 1, SIZE, -1) if before[end - SIZE : end] == ending)
    drafts = before[next(ends, len(before)) :][: speculation.drafts]
    return chain(anchor, anchor.new_tensor(drafts[:room] if len(drafts) >= SIZE else [])), None


def draft_as_llama_cpp(monkeypatch):
    monkeypatch.setattr(ChainedProposer, "begin", begin_with_the_first_token)
    monkeypatch.setattr(ChainedProposer, "has_fixed_shape", lambda *_: False)  # Or `begin` would not be called.
    monkeypatch.setattr(ngram._Text, "propose", propose_after_the_latest_match)
