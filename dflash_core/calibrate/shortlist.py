"""A few thousand rows of the output head, which are much cheaper to score with than the whole vocabulary."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dflash_core.calibrate.trace import TracedPrompt
from dflash_core.decode.drafters.proposer import Proposer

COMMON_TOKENS = 1000


class Shortlist:
    """The tokens of the target's answers, and the first ids, which tokenizers give to common tokens."""

    def __init__(self, proposer: Proposer, head: Tensor, sequences: Sequence[TracedPrompt]) -> None:
        """`head` [rows, hidden] is the unpacked weight of the proposer's head."""
        row_numbers = torch.arange(len(head), device=head.device)
        ids = row_numbers if proposer.token_ids is None else proposer.token_ids
        seen = torch.cat([sequence.tokens[sequence.prompt_length :] for sequence in sequences])
        rows = (torch.isin(ids, seen) | (row_numbers < COMMON_TOKENS)).nonzero()[:, 0]
        self.proposer, self.token_ids = proposer.with_rows(head, rows), ids[rows]
        self.column = ids.new_full((max(len(proposer.embedding), int(ids.max()) + 1),), -1)
        """By token id; -1 for a token that is not listed."""
        self.column[self.token_ids] = torch.arange(len(rows), device=ids.device)
