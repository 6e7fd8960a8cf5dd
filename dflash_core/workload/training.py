"""What is recorded of a training run's checkpoints."""

from enum import StrEnum

from pydantic import BaseModel

from dflash_core.checkpoint.shards import natural_order
from dflash_core.intervals import Column
from dflash_core.store.facts import RunFacts


class Score(BaseModel, frozen=True, defer_build=True):
    """One way of drafting, replayed on a run's prompts."""

    key: str = ""
    """Of the weights, the config and the draft length. With the run's `workload`, it identifies the score."""
    tokens: list[int]
    steps: list[int]
    """For each prompt, the tokens that its verify steps gave, and those steps."""
    by_position: list[float]
    likelihoods: list[float] | None = None
    """For each prompt, the log-likelihood of a draft token in nats, weighted so that their mean is the whole's."""

    @property
    def lengths(self) -> tuple[Column, Column]:
        return self.tokens, self.steps


class StepStatus(StrEnum):
    SCORED = "scored"
    WAITING = "waiting"
    INCOMPLETE = "incomplete"
    """It is half-written, or was cut short."""
    BROKEN = "broken"
    UNSUPPORTED = "unsupported"
    """It is a pickle, or a drafter that replay does not model."""
    VANISHED = "vanished"


class StepRow(BaseModel, frozen=True, defer_build=True):
    """One checkpoint, as it last stood. One that vanished keeps its score."""

    location: str
    name: str
    step: int | None
    status: StepStatus
    reason: str = ""
    warnings: list[str] = []
    digest: str | None = None
    score: Score | None = None

    @property
    def title(self) -> str:
        return self.name if self.step is None else f"step {self.step:,}"

    @property
    def order(self) -> tuple[bool, int, list[tuple[int, str]]]:
        return self.step is None, self.step or 0, natural_order(self.name)


class TrainingFacts(RunFacts, frozen=True):
    workload: str = ""
    """Equal for runs whose scores are interchangeable: of the target, the prompts and how they are answered."""
    series: str = ""
    """Equal for runs that also follow the same checkpoints in the same way."""
    drafts: int | None = None
    reference_name: str | None = None
    reference: Score | None = None
    best_length: float | None = None
