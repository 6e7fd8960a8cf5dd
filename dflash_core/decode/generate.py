"""Decoding, with a drafter or without. Both give the target's own tokens."""

import time
from collections.abc import Iterator

import torch

from dflash_core.decode.fixed.stepper import FixedStepper
from dflash_core.decode.fixed.workspace import Workspace
from dflash_core.decode.sampling import TokenChooser
from dflash_core.decode.speculation import Speculation
from dflash_core.decode.steps import HostDrafting, Step, Stepper, first_step, no_drafts, read_report, report, until_stop
from dflash_core.decode.target import TargetModel, TargetState
from dflash_core.runs.request import Sampling


class Decoder:
    """One request. Requests that follow each other can share a `workspace`, with its caches and captured steps."""

    def __init__(
        self,
        target: TargetModel,
        prompt: list[int],
        limit: int,
        sampling: Sampling,
        speculation: Speculation | None,
        workspace: Workspace | None = None,
    ) -> None:
        self.target, self.limit, self.produced = target, limit, 0
        self.stepper: Stepper
        if target.why_not_fused:
            self.stepper = TransformersStepper(target, prompt, limit, sampling, speculation)
        else:
            workspace = workspace or Workspace(target, len(prompt), limit, sampling, [speculation])
            self.stepper = FixedStepper(workspace, prompt, limit, sampling, speculation)

    @torch.inference_mode()
    def steps(self) -> Iterator[Step]:
        """The prefill's one token, then each verify step, up to the limit or a stop token."""
        step = self.stepper.prefill()
        while True:
            self.produced += len(step.tokens)
            yield step
            if self.produced >= self.limit or step.tokens[-1] in self.target.stop_tokens:
                return
            step = self._step()

    def _step(self) -> Step:
        step = self.stepper.step(self.produced)
        tokens = until_stop(step.tokens, self.target.stop_tokens)
        return step if tokens == step.tokens else Step(tokens, step.drafted)

    @torch.inference_mode()
    def time_a_draft(self) -> float | None:
        """After the answer: the seconds that the drafter alone takes for one more step.

        Timing it within a step would make a GPU wait, and so slow the very decoding that is being measured.
        """
        torch.zeros(1, device=self.target.device).tolist()  # Waits for the device.
        started = time.perf_counter()
        has_drafted = self.produced > 1 and self.stepper.draft_again()
        return time.perf_counter() - started if has_drafted else None


class TransformersStepper:
    """For a target that our own pass does not model. Shapes follow the context, and the host rolls the cache back."""

    def __init__(
        self, target: TargetModel, prompt: list[int], limit: int, sampling: Sampling, speculation: Speculation | None
    ) -> None:
        self.prompt, self.limit, capacity = prompt, limit, len(prompt) + limit + 1
        self.host = speculation and HostDrafting(speculation, prompt[0], capacity)
        if speculation:
            self.state = TargetState(target, capacity + speculation.tree_budget, speculation.source.taps)
        else:
            self.state = TargetState(target, capacity)
        self.choose = TokenChooser(sampling, limit + 1, target.device)

    def prefill(self) -> Step:
        prompt = torch.tensor(self.prompt, device=self.state.target.device)
        logits, taps = self.state.prefill(prompt)
        self.anchor = self.choose(logits, logits.new_zeros(1, dtype=torch.long))
        if self.host:
            self.host.drafting.extend(taps, torch.cat([prompt[1:], self.anchor]))
        return first_step(self.anchor, logits)

    def step(self, produced: int) -> Step:
        tree, sound = self.host.draft(self.anchor, self.limit - produced - 1) if self.host else no_drafts(self.anchor)
        logits, taps = self.state.score(tree)
        choices = self.choose(logits, produced + tree.depths)
        found = report(tree, tree.accepted(choices), choices, tree.depths >= 0, logits, sound)
        step, path = read_report(found, logits.dtype)
        kept = self.state.keep(path)
        self.anchor = choices[path[-1] : path[-1] + 1]
        if self.host:
            self.host.accept(None if taps is None else taps[kept], choices[kept], step)
        return step

    def draft_again(self) -> bool:
        return bool(self.host and self.host.draft_again(self.anchor))
