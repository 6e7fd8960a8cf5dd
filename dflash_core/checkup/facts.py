"""What a checkup found. It is written step by step, and holds all that its report needs."""

from enum import StrEnum
from typing import Any

from pydantic import BaseModel, Field

from dflash_core.calibration.verdict import Calibration
from dflash_core.finding import Finding
from dflash_core.review.verdict import Verdict
from dflash_core.stats.intervals import Estimate
from dflash_core.stats.ranking import Standing
from dflash_core.store.facts import RunFacts


class StepState(StrEnum):
    DONE = "done"
    REUSED = "reused"
    """An earlier run of the same content gave the result."""
    NOT_NEEDED = "not needed"
    SKIPPED = "skipped"
    """It cannot run here."""
    FAILED = "failed"


class Step(BaseModel, frozen=True, defer_build=True):
    name: str
    state: StepState
    text: str
    """What it found, or why it did not run."""
    run: int | None = None


class Replayed(BaseModel, frozen=True, defer_build=True):
    """The drafter, the target's MTP head or n-gram lookup."""

    name: str
    drafts: int
    acceptance_length: Estimate
    by_position: list[float]
    standing: Standing | None


class Planned(BaseModel, frozen=True, defer_build=True):
    engine: str
    fits: bool | None
    verdict: str


class CheckupFacts(RunFacts, frozen=True):
    steps: list[Step] = Field(default=[])
    config: dict[str, Any] | None = None
    """As it is to be served, with its origins."""
    findings: list[Finding] = Field(default=[])
    mended: list[Finding] = Field(default=[])
    """The faults of the config that came with the drafter, which `config` no longer has."""
    refused_by: list[str] = Field(default=[])
    """The labels of the servers that read this target, and would not run the drafter even after an export."""
    is_refused_by_all: bool = False
    verdicts: list[Verdict] = Field(default=[])
    calibration: Calibration | None = None
    replayed: list[Replayed] = Field(default=[])
    """The drafter's is first."""
    plan_basis: str = ""
    plans: list[Planned] = Field(default=[])
    served: str | None = None
    """What the command names as the drafter."""
    command: list[str] | None = None
    shared_command: list[str] | None = None
    """The same, with placeholders for paths."""
    why_no_command: str | None = None
    is_judged: bool = False
    """Every step that bears on the verdict has been taken."""
