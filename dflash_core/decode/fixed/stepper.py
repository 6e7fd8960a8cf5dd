"""The host's part in one request of fixed steps: it picks the bucket, and reads each step's report."""

import torch

from dflash_core.decode.fixed.workspace import Work, Workspace
from dflash_core.decode.sampling import draws_for
from dflash_core.decode.speculation import Speculation
from dflash_core.decode.steps import HostDrafting, Step, first_step, read_report
from dflash_core.runs.request import Sampling


class FixedStepper:
    def __init__(
        self, workspace: Workspace, prompt: list[int], limit: int, sampling: Sampling, speculation: Speculation | None
    ) -> None:
        self.workspace, self.way = workspace, workspace.way_of(speculation)
        self.prompt, self.limit, self.sampling = prompt, limit, sampling
        self.drafts_within = self.way in workspace.contexts
        self.host: HostDrafting | None = None
        if speculation and not self.drafts_within:
            self.host = HostDrafting(speculation, prompt[0], len(prompt) + limit + 1)

    def prefill(self) -> Step:
        space = self.workspace
        space.choose.draws[: self.limit + 1].copy_(draws_for(self.sampling, self.limit + 1))
        prompt = torch.tensor(self.prompt, device=space.target.device)
        logits, taps, following = space.prefill(self.way, prompt, self.limit)
        if self.host:
            self.host.drafting.extend(taps, following)
        return first_step(space.anchor, logits)

    def step(self, produced: int) -> Step:
        space, count = self.workspace, 0
        self.bucket = space.bucket_for(self.way, len(self.prompt) + produced - 1)
        if self.host:
            tree, is_sound = self.host.draft(space.anchor, self.limit - produced - 1)
            count = len(tree.tokens) - 1
            space.given[:count].copy_(tree.tokens[1:])
            space.drafter_is_sound.copy_(is_sound)
        does = Workspace.whole_step if self.drafts_within else Workspace.given_step
        outcome = space.do(Work(does, self.way, self.bucket, count))
        step, path = read_report(outcome.report, space.target.embedding.dtype)
        if self.host and outcome.following is not None:
            taps = None if outcome.taps is None else outcome.taps[: len(path)]
            self.host.accept(taps, outcome.following[: len(path)], step)
        return step

    def draft_again(self) -> bool:
        if self.drafts_within:
            return bool(self.workspace.do(Work(Workspace.drafting_alone, self.way, self.bucket)).report.tolist())
        return bool(self.host and self.host.draft_again(self.workspace.anchor))
