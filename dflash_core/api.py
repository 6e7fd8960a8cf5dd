"""The public Python API, which docs/cli.md describes. Everything else in the package may change between releases."""

from dflash_core.checkpoint.files import Progress
from dflash_core.config.config import Config
from dflash_core.errors import InputError, LensError, RunError
from dflash_core.families.common.releases import Release
from dflash_core.finding import Finding, Severity
from dflash_core.intervals import Estimate
from dflash_core.jobs.blocking import (
    BenchmarkResult,
    CalibrationResult,
    Figures,
    Prompts,
    benchmark,
    calibrate,
    evaluate,
)
from dflash_core.origins import Origin, Provenance
from dflash_core.pair.export.export import export_drafter
from dflash_core.pair.export.layouts import Format
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import Pair, open_pair
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.review.review import review_config
from dflash_core.workload.calibration import Outcome
from dflash_core.workload.prompts import Prompt
from dflash_core.workload.request import Dtype, Sampling

__all__ = [
    "BenchmarkResult",
    "CalibrationResult",
    "Config",
    "Dtype",
    "Estimate",
    "Figures",
    "Finding",
    "Format",
    "InputError",
    "JsonFile",
    "LensError",
    "Origin",
    "Outcome",
    "Pair",
    "Progress",
    "Prompt",
    "Prompts",
    "Provenance",
    "Release",
    "RunError",
    "Sampling",
    "Severity",
    "benchmark",
    "calibrate",
    "evaluate",
    "export_drafter",
    "generate_config",
    "open_pair",
    "review_config",
]
