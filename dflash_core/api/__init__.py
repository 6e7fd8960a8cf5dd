"""The public Python API, which docs/cli.md describes. Everything else in the package may change between releases."""

from dflash_core.api.adapting import AdaptationResult, adapt
from dflash_core.api.checking import CheckupResult, checkup
from dflash_core.api.measuring import BenchmarkResult, CalibrationResult, Figures, benchmark, calibrate, evaluate
from dflash_core.api.monitoring import MonitorResult, monitor
from dflash_core.api.reviewing import ConfigToTrain, EnginePlan, ask_engines, check, config_to_train, plan
from dflash_core.api.stored import choose, delete_runs, list_runs, load_run, read_weights, track, write_report
from dflash_core.benchmark.gates import GateResult
from dflash_core.calibration.verdict import Outcome
from dflash_core.checkpoint.files import Progress
from dflash_core.config.config import Config
from dflash_core.errors import InputError, LensError, RunError
from dflash_core.export.layouts import Format
from dflash_core.export.public import export_drafter
from dflash_core.families.base.guesses import Release
from dflash_core.finding import Finding, Severity
from dflash_core.monitoring.alerts import Alert
from dflash_core.origins import Origin, Provenance
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import Pair, open_pair
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.prompts.given import Prompts
from dflash_core.prompts.prompt import Prompt
from dflash_core.review.answer import Answer
from dflash_core.review.values import review_with_values as review_config
from dflash_core.review.verdict import Verdict
from dflash_core.review.with_answers import Review
from dflash_core.runs.request import Dtype, ReasoningEffort, Sampling, TraceOptions
from dflash_core.stats.intervals import Estimate

__all__ = [
    "AdaptationResult", "Alert", "Answer", "BenchmarkResult", "CalibrationResult", "CheckupResult", "Config",
    "ConfigToTrain", "Dtype", "EnginePlan", "Estimate", "Figures", "Finding", "Format", "GateResult", "InputError",
    "JsonFile", "LensError", "MonitorResult", "Origin", "Outcome", "Pair", "Progress", "Prompt", "Prompts",
    "Provenance", "ReasoningEffort", "Release", "Review", "RunError", "Sampling", "Severity", "TraceOptions", "Verdict",
    "adapt", "ask_engines", "benchmark", "calibrate", "check", "checkup", "choose", "config_to_train", "delete_runs",
    "evaluate", "export_drafter", "generate_config", "list_runs", "load_run", "monitor", "open_pair", "plan",
    "read_weights", "review_config", "track", "write_report",
]  # fmt: skip
