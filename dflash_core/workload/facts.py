"""What benchmarks and calibrations record about themselves, beyond what any run does."""

from typing import Any

from pydantic import BaseModel, Field

from dflash_core.store.facts import RunFacts, RunProgress
from dflash_core.workload.calibration import Calibration
from dflash_core.workload.records import Acceptance, Failures, Record, Variant


class KeyFigures(BaseModel, frozen=True):
    """The main figures of one way of decoding. None means not measured. The names are keys of `bench --json`."""

    acceptance_length: float | None = None
    acceptance_rate: float | None = None
    tokens_per_s: float | None = None
    speedup: float | None = None
    baseline_tokens_per_s: float | None = None
    identical_outputs: bool | None = None


class BenchFacts(RunFacts, frozen=True):
    command: str = ""
    """The command that repeats the run."""
    engine: str | None = None
    """The engine's label."""
    served_model: str | None = None
    is_steady: bool = False
    """Whether the load was held until the last measured request ended. Runs from the first release let it drain."""
    counted: list[tuple[Variant, Acceptance]] = Field(default=[])
    """Acceptance from a server's counters, where it gives none with each request."""
    failures: list[tuple[Variant, Failures]] = Field(default=[])
    ranked_configs: dict[str, dict[str, Any]] = Field(default={})
    """By location, the config that each further drafter of a ranking ran under."""
    figures: KeyFigures | None = None
    """The figures at the top level of `bench --json`."""
    best_figures: KeyFigures | None = None
    """The best setting's, so that runs can be listed without reading their records."""
    best_contender: str | None = None
    """Whose those are, in a run that compares several."""


class BenchProgress(RunProgress, frozen=True):
    request: Record | None = None
    """The request in flight."""


class CalibrationFacts(RunFacts, frozen=True):
    calibration: Calibration | None = None


class CalibrationProgress(RunProgress, frozen=True):
    heatmap: dict[int, list[float]] = Field(default={})
    """For each slot of fc searched so far, how far each target layer's score is below the best, in nats."""
