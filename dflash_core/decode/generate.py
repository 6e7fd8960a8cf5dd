"""Decoding, with a drafter or without. Both give the target's own tokens."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from dflash_core.decode.sampling import TokenChooser
from dflash_core.decode.speculation import Speculation
from dflash_core.decode.target import TargetModel, TargetState
from dflash_core.decode.tree import Tree, chain, first_child
from dflash_core.errors import ActivationError
from dflash_core.workload.request import Sampling


class Step(NamedTuple):
    tokens: list[int]
    """The accepted drafts, then one token of the target's own."""
    drafted: int
    rejected: int | None = None
    """The draft that the target refused in place of its own token. In a tree, the likeliest one there."""


class Decoder:
    """One request."""

    def __init__(
        self, target: TargetModel, prompt: list[int], limit: int, sampling: Sampling, speculation: Speculation | None
    ) -> None:
        self.target, self.prompt, self.limit, self.speculation = target, prompt, limit, speculation
        self.produced = 0
        self.unseen: tuple[Tensor | None, Tensor] | None = None
        """What the last step accepted, which the drafter reads when the next step begins."""
        capacity = len(prompt) + limit + 1
        if speculation:
            self.state = TargetState(target, capacity + speculation.tree_budget, speculation.source.taps)
            self.drafting = speculation.source.begin(prompt[0], capacity)
        else:
            self.state = TargetState(target, capacity)
        self.choose = TokenChooser(sampling, limit + 1, target.device)

    @torch.inference_mode()
    def steps(self) -> Iterator[Step]:
        """The prefill's one token, then each verify step, up to the limit or a stop token."""
        step = self._prefill()
        while True:
            self.produced += len(step.tokens)
            yield step
            if self.produced >= self.limit or step.tokens[-1] in self.target.stop_tokens:
                return
            step = self._step()

    def _prefill(self) -> Step:
        prompt = torch.tensor(self.prompt, device=self.target.device)
        logits, taps = self.state.prefill(prompt)
        self.anchor = self.choose(logits, logits.new_zeros(1, dtype=torch.long))
        if self.speculation:
            self.drafting.extend(taps, torch.cat([prompt[1:], self.anchor]))
        token, sound = torch.cat([self.anchor, _is_sound(logits)]).tolist()
        _require(sound, "target", logits)
        return Step([token], drafted=0)

    def _step(self) -> Step:
        tree, drafter_is_sound = self._draft(self.limit - self.produced - 1)
        logits, taps = self.state.score(tree)
        choices = self.choose(logits, self.produced + tree.depths)

        # The step's one trip to the host.
        *listed, drafter_ok, target_ok = torch.cat(
            [
                torch.where(tree.accepted(choices), choices, -1),
                tree.parents,
                tree.tokens,
                drafter_is_sound,
                _is_sound(logits),
            ]
        ).tolist()
        count = len(listed) // 3
        nodes, parents, drafts = listed[:count], listed[count:-count], listed[-count:]
        _require(target_ok, "target", logits)
        _require(drafter_ok, "drafter", logits)
        path = [node for node, choice in enumerate(nodes) if choice >= 0]

        kept = self.state.keep(path)
        self.anchor = choices[path[-1] : path[-1] + 1]
        if self.speculation:
            self.unseen = (None if taps is None else taps[kept], choices[kept])
        tokens = until_stop([nodes[node] for node in path], self.target.stop_tokens)
        return Step(tokens, count - 1, first_child(path[-1], parents, drafts) if len(tokens) == len(path) else None)

    def _draft(self, room: int) -> tuple[Tree, Tensor]:
        """The next drafts, at most `room` deep so that the answer cannot exceed its limit."""
        if self.unseen:
            self.drafting.extend(*self.unseen)
            self.unseen = None
        if not self.speculation or not room:
            return chain(self.anchor, self.anchor[:0]), torch.ones_like(self.anchor)
        tree, logits = self.drafting.propose(self.anchor, self.speculation, room)
        return tree, torch.ones_like(self.anchor) if logits is None else _is_sound(logits)

    @torch.inference_mode()
    def time_a_draft(self) -> float | None:
        """After the answer: the seconds that the drafter alone takes for one more step.

        Timing it within a step would make a GPU wait, and so slow the very decoding that is being measured.
        """
        if not self.speculation or not self.unseen:
            return None
        self.anchor.tolist()  # Waits for the device.
        started = time.perf_counter()
        self._draft(self.speculation.drafts)[1].tolist()
        return time.perf_counter() - started


def until_stop(tokens: list[int], stop_tokens: frozenset[int]) -> list[int]:
    end = next((i for i, token in enumerate(tokens) if token in stop_tokens), len(tokens))
    return tokens[: end + 1]


def _is_sound(logits: Tensor) -> Tensor:
    """A one-element tensor: 1 if the logits are usable.

    A NaN anywhere makes the maximum NaN. -inf is allowed, because a target may rule tokens out with it.
    """
    return logits.amax().isfinite().long()[None]


def _require(sound: int, model: str, logits: Tensor) -> None:
    if not sound:
        raise ActivationError(non_finite(model, logits.dtype))


def non_finite(model: str, dtype: torch.dtype) -> str:
    advice = "Run it in bfloat16 or float32." if dtype == torch.float16 else "Check its config and its scales."
    return f"The {model}'s activations are not finite in {str(dtype).removeprefix('torch.')}. {advice}"
