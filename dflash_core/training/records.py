"""What a training job is asked, and what it records of a run's checkpoints."""

import hashlib
from enum import StrEnum
from typing import Any, Self

from pydantic import BaseModel, Field

from dflash_core.checkpoint.file_names import natural_order
from dflash_core.families.base.spec import Spec
from dflash_core.limits import MAX_DRAFTS
from dflash_core.runs.request import JobRequest
from dflash_core.stats.intervals import Column
from dflash_core.store.facts import RunFacts


class TrainingRequest(JobRequest, frozen=True):
    """Its contenders are the reference that the checkpoints are set against, or none."""

    sources: list[str] = Field(min_length=1)
    """Trainers' folders, or single checkpoints."""
    config: dict[str, Any] | None = None
    """For every checkpoint. Without one, each runs under its own."""
    drafts: int | None = Field(default=None, ge=1, le=MAX_DRAFTS)
    """None means the first checkpoint's own."""
    watch: bool = False
    keep_best: str | None = None
    """A folder that gets an export of the best checkpoint, before the trainer can delete that."""

    @property
    def is_cpu_only(self) -> bool:
        """Use the CPU unless GPUs are given, since the trainer needs those."""
        return not self.gpus

    @property
    def subject(self) -> str:
        return self.sources[0]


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
    """It is a pickle that the restricted loader refuses, or a drafter that replay does not model."""
    VANISHED = "vanished"
    """Its files were deleted or overwritten. A broken one stays broken, with `is_gone`."""


class StepRow(BaseModel, frozen=True, defer_build=True):
    """One checkpoint, as it last stood. It is about content: other weights at the same location get another row."""

    location: str
    """Where it was last seen."""
    name: str
    step: int | None
    status: StepStatus
    reason: str = ""
    warnings: list[str] = []
    digest: str | None = None
    score: Score | None = None
    has_own_config: bool = False
    is_step_stated: bool = False
    """Its step is from the trainer's state, and not only from its name."""
    is_gone: bool = False
    set_apart: str = ""
    """Why it is on no curve of today's, such as `earlier run 1`. Empty for the run that is followed now."""
    repeat: int = 0
    """How often the same content was at this location before."""

    @property
    def is_judged(self) -> bool:
        """It has a score or a fault, which is never dropped. Any other row is only the state of its location."""
        return self.score is not None or self.status is StepStatus.BROKEN

    @property
    def is_present(self) -> bool:
        return not self.is_gone and self.status is not StepStatus.VANISHED

    @property
    def content(self) -> tuple[str, str | None, str | None]:
        return self.location, self.digest, self.score.key if self.score else None

    @property
    def identity(self) -> tuple[object, ...]:
        """A key that stays the same while the row's status changes."""
        return (*self.content, self.repeat) if self.is_judged else (self.location,)

    @property
    def title(self) -> str:
        return self.name if self.step is None else f"step {self.step:,}"

    @property
    def order(self) -> tuple[Any, ...]:
        return self.step is None, self.step or 0, natural_order(self.name)

    def changed(self, **values: object) -> Self:
        return self.model_copy(update=values)

    def as_gone(self, reason: str) -> Self:
        if self.status is StepStatus.BROKEN:
            return self.changed(is_gone=True)
        return self.changed(is_gone=True, status=StepStatus.VANISHED, reason=reason)


class TrainingFacts(RunFacts, frozen=True):
    workload: str = ""
    """Equal for runs whose scores are interchangeable: of the target, the prompts and how they are answered."""
    drafts: int | None = None
    reference_name: str | None = None
    reference: Score | None = None
    best_length: float | None = None
    kept_digest: str | None = None
    """Of the checkpoint whose export is in the request's `keep_best`."""


def short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def score_key(digest: str | None, spec: Spec | None, drafts: int | None) -> str:
    return short_hash(digest, spec, drafts)
