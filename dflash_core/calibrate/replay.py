"""Acceptance without the target. Under greedy decoding it depends only on the target's tokens, which a trace holds."""

from collections.abc import Iterator, Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from dflash_core.calibrate.trace import Traced
from dflash_core.decode.drafter import Context
from dflash_core.decode.generate import Speculation, Step, non_finite
from dflash_core.errors import RunError
from dflash_core.measure.intervals import Estimate, ratio

BATCH_SEQUENCES = 16
BATCH_TOKENS = 8192


@torch.inference_mode()
def replay(speculation: Speculation, sequences: Sequence[Traced], limit: int) -> Iterator[tuple[Traced, list[Step]]]:
    """The steps that the live engine would take on each sequence, with `limit` as its most new tokens."""
    batch: list[Traced] = []
    for sequence in sequences:
        longest = max(len(each.tokens) for each in (*batch, sequence))
        if batch and (len(batch) == BATCH_SEQUENCES or (len(batch) + 1) * longest > BATCH_TOKENS):
            yield from zip(batch, _replay_batch(speculation, batch, limit), strict=True)
            batch = []
        batch.append(sequence)
    if batch:
        yield from zip(batch, _replay_batch(speculation, batch, limit), strict=True)


def _replay_batch(speculation: Speculation, batch: list[Traced], limit: int) -> list[list[Step]]:
    """All sequences take a step together, so that the drafter and the head run once for all of them."""
    proposer, device = speculation.proposer, batch[0].device
    ids = proposer.drafter.spec.target_layer_ids
    context = proposer.drafter.context(pad_sequence([each.outputs(ids) for each in batch], batch_first=True))
    tokens = [each.tokens.tolist() for each in batch]
    anchors = [each.prompt_length for each in batch]
    steps = [[Step(own[anchor : anchor + 1], drafted=0)] for own, anchor in zip(tokens, anchors, strict=True)]
    while rows := [row for row, anchor in enumerate(anchors) if anchor + 1 < len(tokens[row])]:
        at = torch.tensor([[anchors[row]] for row in rows], device=device)
        anchor_tokens = torch.tensor([[tokens[row][anchors[row]]] for row in rows], device=device)
        active = Context(context.keys[:, rows], context.values[:, rows])
        states = proposer.states(anchor_tokens, at, active, speculation.drafts)[:, 0]
        logits = proposer.logits(states)
        if not logits.amax().isfinite():
            raise RunError(non_finite("drafter", logits.dtype))
        for place, row in enumerate(rows):
            anchor, room = anchors[row], limit - (anchors[row] - batch[row].prompt_length) - 2
            accepted = drafted = 0
            if room > 0:
                tree = proposer.tree(
                    anchor_tokens[place], states[place, :room], logits[place, :room], speculation.tree_budget
                )
                following = batch[row].tokens[(anchor + 1 + tree.depths).clamp(max=len(tokens[row]) - 1)]
                accepted, drafted = int(tree.accepted(following).sum()) - 1, len(tree.tokens) - 1
            steps[row].append(Step(tokens[row][anchor + 1 : anchor + accepted + 2], drafted))
            anchors[row] += accepted + 1
    return steps


def acceptance_length(speculation: Speculation, sequences: Sequence[Traced], limit: int) -> Estimate:
    verified = [steps[1:] for _, steps in replay(speculation, sequences, limit)]
    produced = [sum(len(step.tokens) for step in steps) for steps in verified]
    return ratio(produced, [len(steps) for steps in verified]) or Estimate(1.0, None)
