"""What a decoding step gives, and how the host reads that from the device in one trip."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from dflash_core.decode.speculation import Speculation
from dflash_core.decode.tree import Tree, chain, first_child
from dflash_core.errors import ActivationError

NONE = -1


class Step(NamedTuple):
    tokens: list[int]
    """The accepted drafts, then one token of the target's own."""
    drafted: int
    rejected: int | None = None
    """The draft that the target refused in place of its own token. In a tree, the likeliest one there."""


class Stepper(Protocol):
    """Takes one request's steps. It knows nothing of stop tokens."""

    def prefill(self) -> Step: ...

    def step(self, produced: int) -> Step: ...

    def draft_again(self) -> bool:
        """After the answer, do the drafter's part of one more step, and wait for it. False if it has none."""


def report(tree: Tree, accepted: Tensor, choices: Tensor, is_drafted: Tensor, logits: Tensor, sound: Tensor) -> Tensor:
    """All that the host needs of a step. `sound` is `is_sound` of the drafter's logits."""
    chosen, drafts = torch.where(accepted, choices, NONE), torch.where(is_drafted, tree.tokens, NONE)
    return torch.cat([chosen, tree.parents, drafts, sound, is_sound(logits)])


def read_report(found: Tensor, dtype: torch.dtype) -> tuple[Step, list[int]]:
    """The step, and the accepted nodes."""
    *listed, drafter_is_sound, target_is_sound = found.tolist()
    require_sound(target_is_sound, "target", dtype)
    require_sound(drafter_is_sound, "drafter", dtype)
    count = len(listed) // 3
    chosen, parents, drafts = listed[:count], listed[count:-count], listed[-count:]
    path = [node for node, choice in enumerate(chosen) if choice != NONE]
    rejected = first_child(path[-1], parents, drafts)
    drafted = count - 1 - drafts.count(NONE)
    return Step([chosen[node] for node in path], drafted, None if rejected == NONE else rejected), path


def first_step(anchor: Tensor, logits: Tensor) -> Step:
    token, sound = torch.cat([anchor, is_sound(logits)]).tolist()
    require_sound(sound, "target", logits.dtype)
    return Step([token], drafted=0)


class HostDrafting:
    """Drafting that the host leads, so that the number of drafts can change from step to step."""

    def __init__(self, speculation: Speculation, first_token: int, capacity: int) -> None:
        self.speculation, self.drafting = speculation, speculation.source.begin(first_token, capacity)
        self.unseen: tuple[Tensor | None, Tensor] | None = None
        """What the last step accepted, which the drafter reads when the next step begins."""

    def accept(self, taps: Tensor | None, following: Tensor, step: Step) -> None:
        """A source without taps works on the host, so it gets the tokens that are already there."""
        self.unseen = (taps, torch.tensor(step.tokens, device="cpu") if taps is None else following)

    def draft(self, anchor: Tensor, room: int) -> tuple[Tree, Tensor]:
        """The next drafts, at most `room` deep so that the answer cannot exceed its limit, and their `is_sound`."""
        if self.unseen:
            self.drafting.extend(*self.unseen)
            self.unseen = None
        if not room:
            return no_drafts(anchor)
        tree, logits = self.drafting.propose(anchor, self.speculation, room)
        return tree, torch.ones_like(anchor) if logits is None else is_sound(logits)

    def draft_again(self, anchor: Tensor) -> bool:
        return bool(self.unseen and self.draft(anchor, self.speculation.drafts)[1].tolist())


def no_drafts(anchor: Tensor) -> tuple[Tree, Tensor]:
    return chain(anchor, anchor[:0]), torch.ones_like(anchor)


def until_stop(tokens: list[int], stop_tokens: frozenset[int]) -> list[int]:
    end = next((i for i, token in enumerate(tokens) if token in stop_tokens), len(tokens))
    return tokens[: end + 1]


def is_sound(logits: Tensor) -> Tensor:
    """A one-element tensor: 1 if the logits are usable.

    A NaN anywhere makes the maximum NaN. -inf is allowed, because a target may rule tokens out with it.
    """
    return logits.amax().isfinite().long()[None]


def require_sound(sound: int, model: str, dtype: torch.dtype) -> None:
    if not sound:
        raise ActivationError(non_finite(model, dtype))


def non_finite(model: str, dtype: torch.dtype) -> str:
    advice = "Run it in bfloat16 or float32." if dtype == torch.float16 else "Check its config and its scales."
    return f"The {model}'s activations are not finite in {str(dtype).removeprefix('torch.')}. {advice}"
