"""Acceptance without the target. It depends only on the target's tokens and states, which a trace holds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from dflash_core.decode.drafters.layers import Context
from dflash_core.decode.drafters.proposer import DraftState, Proposer
from dflash_core.decode.speculation import Speculation
from dflash_core.decode.steps import Step, non_finite
from dflash_core.decode.tree import Tree, first_child
from dflash_core.errors import ActivationError
from dflash_core.limits import PASS_TOKENS
from dflash_core.replay.trace_file import TracedPrompt
from dflash_core.stats.intervals import Column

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


SCORED_DRAFTS = 5
POSITION_DECAY = 0.8
"""Early drafts decide acceptance, and late ones may lie beyond the block that was trained."""
HOPELESS = -100.0

BATCH_SEQUENCES = 32
BATCH_TOKENS = 8192
PAST_THE_END = -1


class Verified(NamedTuple):
    accepted: int
    drafted: int
    rejected: int | None

    def step(self, following: list[int]) -> Step:
        """`following` are the answer's tokens after the anchor. Where they end first, no draft was refused."""
        tokens = following[: self.accepted + 1]
        return Step(tokens, self.drafted, self.rejected if len(tokens) > self.accepted else None)


@torch.inference_mode()
def replay(
    speculation: Speculation, shortlist: Shortlist | None, sequences: Sequence[TracedPrompt], limit: int
) -> Iterator[tuple[TracedPrompt, list[Step]]]:
    """The steps that the live engine would take on each sequence, with `limit` as its most new tokens."""
    proposer = speculation.source
    if shortlist is None or not isinstance(proposer, Proposer):
        yield from ((each, _replay_alone(speculation, each, limit)) for each in sequences)
        return
    for batch in batches(sequences):
        context = context_of(proposer, batch)
        yield from zip(batch, replay_batch(proposer, speculation, shortlist, batch, context, limit), strict=True)


def batches(sequences: Sequence[TracedPrompt]) -> Iterator[list[TracedPrompt]]:
    batch: list[TracedPrompt] = []
    for sequence in sequences:
        longest = max(len(each.tokens) for each in (*batch, sequence))
        if batch and (len(batch) == BATCH_SEQUENCES or (len(batch) + 1) * longest > BATCH_TOKENS):
            yield batch
            batch = []
        batch.append(sequence)
    if batch:
        yield batch


def context_of(proposer: Proposer, batch: list[TracedPrompt]) -> Context:
    """The taps are the bulk of a trace, so only one prompt's are held at a time, or a piece of a long one's."""
    longest = max(len(each.tokens) for each in batch)
    if longest <= PASS_TOKENS:
        mixed = [proposer.drafter.mix(each.outputs(proposer.taps)) for each in batch]
        following = pad_sequence([each.following for each in batch], batch_first=True)
        return proposer.context(pad_sequence(mixed, batch_first=True), following)
    rows = [_context_in_pieces(proposer, each, longest) for each in batch]
    if len(rows) == 1:
        return rows[0]
    by_part = zip(*((row.keys, row.values, row.inputs) for row in rows), strict=True)
    keys, values, inputs = (torch.cat(parts, dim=1) for parts in by_part)
    return Context(keys, values, inputs)


def _context_in_pieces(proposer: Proposer, sequence: TracedPrompt, capacity: int) -> Context:
    """What no window reaches from the answer is not even read."""
    state, window, following = DraftState(proposer, capacity), proposer.drafter.window, sequence.following
    state.length = max(0, sequence.prompt_length - window) if window else 0
    while state.length < len(following):
        piece = slice(state.length, state.length + PASS_TOKENS)
        state.extend(sequence.outputs(proposer.taps, piece), following[piece])
    return state.whole_context


def _replay_alone(speculation: Speculation, sequence: TracedPrompt, limit: int) -> list[Step]:
    """For a source that reads no states, and so gains nothing from a batch."""
    tokens, anchor = sequence.tokens.cpu(), sequence.prompt_length
    truth = pad(tokens, (0, speculation.drafts + 1), value=PAST_THE_END)
    drafting, known = speculation.source.begin(int(tokens[0]), len(tokens)), 0
    steps = [Step(tokens[anchor : anchor + 1].tolist(), drafted=0)]
    while anchor + 1 < len(tokens):
        drafting.extend(None, tokens[known + 1 : anchor + 1])
        tree, _ = drafting.propose(
            tokens[anchor : anchor + 1], speculation, limit - anchor + sequence.prompt_length - 2
        )
        verified = _verify(tree, truth[anchor:])
        steps.append(verified.step(tokens[anchor + 1 : anchor + speculation.drafts + 2].tolist()))
        known, anchor = anchor, anchor + verified.accepted + 1
    return steps


def replay_batch(
    proposer: Proposer,
    speculation: Speculation,
    shortlist: Shortlist,
    batch: list[TracedPrompt],
    context: Context,
    limit: int,
    names_rejections: bool = True,
) -> list[list[Step]]:
    """All sequences take a step together, so that the drafter and the head run once for all of them.

    Without `names_rejections`, a chain's steps lack their rejected drafts, which spares the head a third of its work.
    """
    drafts, device = speculation.drafts, batch[0].device
    tokens = [each.tokens.tolist() for each in batch]
    anchors = [each.prompt_length for each in batch]
    steps = [[Step(own[anchor : anchor + 1], drafted=0)] for own, anchor in zip(tokens, anchors, strict=True)]
    while rows := [row for row, anchor in enumerate(anchors) if anchor + 1 < len(tokens[row])]:
        at = torch.tensor([anchors[row] for row in rows], device=device)
        ahead = [tokens[row][anchors[row] : anchors[row] + drafts + 2] for row in rows]
        truth = torch.tensor([own + [PAST_THE_END] * (drafts + 2 - len(own)) for own in ahead], device=device)
        rooms = [min(drafts, limit - (anchors[row] - batch[row].prompt_length) - 2) for row in rows]
        ends = [anchors[row] for row in rows]
        active = context.part(slice(None) if len(rows) == len(batch) else rows, max(ends), min(ends))  # A list copies.
        if proposer.takes_likeliest(speculation):
            states = proposer.states(truth[:, None, :drafts].clamp(min=0), at[:, None], active, drafts)[:, 0]
            _require_finite(states)
            counts = _verify_chains(proposer, shortlist, states.contiguous(), truth, rooms, names_rejections)
        else:
            trees, logits = proposer.propose(truth[:, 0], at, active, speculation, rooms)
            _require_finite(logits.amax())
            counts = list(map(_verify, trees, truth))
        for row, own, verified in zip(rows, ahead, counts, strict=True):
            steps[row].append(verified.step(own[1:]))
            anchors[row] += verified.accepted + 1
    return steps


def _require_finite(values: Tensor) -> None:
    if not values.isfinite().all():
        raise ActivationError(non_finite("drafter", values.dtype))


def _verify_chains(
    proposer: Proposer, shortlist: Shortlist, states: Tensor, truth: Tensor, rooms: list[int], names_rejections: bool
) -> list[Verified]:
    """A token that is not the top one in the shortlist cannot be the top one in the whole vocabulary.

    So the whole head runs only for the first drafts, up to the first that misses in the shortlist.
    """
    short, wanted = shortlist.proposer, truth[:, 1:-1]
    drafts = short.likeliest(short.logits(states))
    still_matching = (drafts == wanted).cumprod(1)
    is_judged = (pad(still_matching, (1, -1), value=1) if names_rejections else still_matching).bool()
    if is_judged.any():
        drafts[is_judged] = proposer.likeliest(proposer.logits(states[is_judged]))
    matched = ((drafts == wanted) & is_judged).cumprod(1).sum(1).tolist()
    return [
        Verified(min(count, room), room, own[count] if count < room and names_rejections else None)
        for count, room, own in zip(matched, rooms, drafts.tolist(), strict=True)
    ]


def _verify(tree: Tree, truth: Tensor) -> Verified:
    """`truth` starts at the anchor."""
    path = tree.accepted(truth[1 + tree.depths]).nonzero()[:, 0].tolist()
    return Verified(
        len(path) - 1, len(tree.tokens) - 1, first_child(path[-1], tree.parents.tolist(), tree.tokens.tolist())
    )


def step_counts(
    speculation: Speculation, shortlist: Shortlist, sequences: Sequence[TracedPrompt], limit: int
) -> tuple[Column, Column]:
    """For each sequence, the tokens that its verify steps gave, and those steps. Their ratio is acceptance length."""
    verified = [steps[1:] for _, steps in replay(speculation, shortlist, sequences, limit)]
    return [sum(len(step.tokens) for step in steps) for steps in verified], [len(steps) for steps in verified]
