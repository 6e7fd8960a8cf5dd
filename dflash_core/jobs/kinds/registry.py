"""The one list of kinds of job."""

from typing import Any

from dflash_core.jobs.kind import JobKind
from dflash_core.jobs.kinds.benchmark import BENCHMARK
from dflash_core.jobs.kinds.calibration import CALIBRATION
from dflash_core.jobs.kinds.training import TRAINING
from dflash_core.jobs.kinds.weights import WEIGHTS

KINDS: list[JobKind[Any, Any]] = [BENCHMARK, CALIBRATION, TRAINING, WEIGHTS]


def job_kind(name: str) -> JobKind[Any, Any]:
    return next(kind for kind in KINDS if kind.name == name)
