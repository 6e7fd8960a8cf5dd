"""Acceptance without the target. Under greedy decoding it depends only on the target's tokens, which a trace holds."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dflash_core.calibrate.shortlist import Shortlist
from dflash_core.calibrate.trace import TracedPrompt
from dflash_core.decode.drafter import Context
from dflash_core.decode.generate import Speculation, Step, non_finite
from dflash_core.errors import RunError
from dflash_core.intervals import Column

BATCH_SEQUENCES = 32
BATCH_TOKENS = 8192
PAST_THE_END = -1


@torch.inference_mode()
def replay(
    speculation: Speculation, shortlist: Shortlist, sequences: Sequence[TracedPrompt], limit: int
) -> Iterator[tuple[TracedPrompt, list[Step]]]:
    """The steps that the live engine would take on each sequence, with `limit` as its most new tokens."""
    batch: list[TracedPrompt] = []
    for sequence in sequences:
        longest = max(len(each.tokens) for each in (*batch, sequence))
        if batch and (len(batch) == BATCH_SEQUENCES or (len(batch) + 1) * longest > BATCH_TOKENS):
            yield from zip(batch, _replay_batch(speculation, shortlist, batch, limit), strict=True)
            batch = []
        batch.append(sequence)
    if batch:
        yield from zip(batch, _replay_batch(speculation, shortlist, batch, limit), strict=True)


def _replay_batch(
    speculation: Speculation, shortlist: Shortlist, batch: list[TracedPrompt], limit: int
) -> list[list[Step]]:
    """All sequences take a step together, so that the drafter and the head run once for all of them."""
    proposer, drafts, device = speculation.proposer, speculation.drafts, batch[0].device
    ids = proposer.drafter.spec.target_layer_ids
    mixed = [proposer.drafter.fc(each.outputs(ids)) for each in batch]  # One at a time: the taps are the bulk.
    context = proposer.drafter.mixed_context(pad_sequence(mixed, batch_first=True))
    tokens = [each.tokens.tolist() for each in batch]
    anchors = [each.prompt_length for each in batch]
    steps = [[Step(own[anchor : anchor + 1], drafted=0)] for own, anchor in zip(tokens, anchors, strict=True)]
    is_plain_chain = not speculation.tree_budget and not proposer.drafter.candidate_selector
    while rows := [row for row, anchor in enumerate(anchors) if anchor + 1 < len(tokens[row])]:
        at = torch.tensor([[anchors[row]] for row in rows], device=device)
        ahead = [tokens[row][anchors[row] : anchors[row] + drafts + 2] for row in rows]
        truth = torch.tensor([own + [PAST_THE_END] * (drafts + 2 - len(own)) for own in ahead], device=device)
        draft_limits = [min(drafts, limit - (anchors[row] - batch[row].prompt_length) - 2) for row in rows]
        longest_context = max(anchors[row] for row in rows)
        active = Context(context.keys[:, rows, :, :longest_context], context.values[:, rows, :, :longest_context])
        states = proposer.states(truth[:, :1], at, active, drafts)[:, 0].contiguous()
        if not states.isfinite().all():
            raise RunError(non_finite("drafter", states.dtype))
        if is_plain_chain:
            counts = _chain_counts(speculation, shortlist, states, truth, draft_limits)
        else:
            counts = _tree_counts(speculation, states, truth, draft_limits)
        for row, own, (accepted, drafted) in zip(rows, ahead, counts, strict=True):
            steps[row].append(Step(own[1 : accepted + 2], drafted))
            anchors[row] += accepted + 1
    return steps


def _chain_counts(
    speculation: Speculation, shortlist: Shortlist, states: Tensor, truth: Tensor, draft_limits: list[int]
) -> list[tuple[int, int]]:
    """Return (accepted, drafted) for each block.

    A token that is not the top one in the shortlist cannot be the top one in the whole vocabulary. So the whole head
    runs only for the first drafts, as far as they match in the shortlist.
    """
    proposer, wanted = speculation.proposer, truth[:, 1:-1]
    still_accepted = (shortlist.token_ids[shortlist.head(states).argmax(-1)] == wanted).cumprod(1).bool()
    if still_accepted.any():
        still_accepted[still_accepted.clone()] = (
            proposer.likeliest(proposer.logits(states[still_accepted])) == wanted[still_accepted]
        )
    return [
        (min(count, draft_limit), draft_limit)
        for count, draft_limit in zip(still_accepted.cumprod(1).sum(1).tolist(), draft_limits, strict=True)
    ]


def _tree_counts(
    speculation: Speculation, states: Tensor, truth: Tensor, draft_limits: list[int]
) -> list[tuple[int, int]]:
    proposer, counts = speculation.proposer, []
    for own_states, logits, own_truth, draft_limit in zip(
        states, proposer.logits(states), truth, draft_limits, strict=True
    ):
        if draft_limit:
            tree = proposer.tree(own_truth[:1], own_states[:draft_limit], logits[:draft_limit], speculation.tree_budget)
            counts.append((int(tree.accepted(own_truth[1 + tree.depths]).sum()) - 1, len(tree.tokens) - 1))
        else:
            counts.append((0, 0))
    return counts


def step_counts(
    speculation: Speculation, shortlist: Shortlist, sequences: Sequence[TracedPrompt], limit: int
) -> tuple[Column, Column]:
    """For each sequence, the tokens that its verify steps gave, and those steps. Their ratio is acceptance length."""
    verified = [steps[1:] for _, steps in replay(speculation, shortlist, sequences, limit)]
    return [sum(len(step.tokens) for step in steps) for steps in verified], [len(steps) for steps in verified]
