"""The flags that jobs share, and waiting for a job."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel
from typer import Option

from dflash_core.benchmark.kind import AnyResults, BenchmarkKind
from dflash_core.benchmark.repeat import require_same_content
from dflash_core.benchmark.request import DEFAULT_ENGINE, BenchRequest
from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.engines.registry import ENGINES
from dflash_core.errors import InputError
from dflash_core.hardware.telemetry import busy_warning
from dflash_core.jobs.job import Job
from dflash_core.jobs.kind import JobKind, Request, Result
from dflash_core.jobs.launch import start_job
from dflash_core.jobs.tracing import stored_prompts
from dflash_core.pair.pair import Pair
from dflash_core.prompts.given import default_prompts
from dflash_core.prompts.prompt import Prompt
from dflash_core.prompts.reading import open_prompts, turns_to_run
from dflash_core.runs.request import JobRequest, Sampling, ServerOptions
from dflash_core.settings import current_settings, use_settings
from dflash_core.store.run_record import Run
from dflash_core.store.runs import load_run
from dflash_core.target.target import Target
from dflash_lens.app.cli.options import AllTurns, DtypeName, Limit, Many, PromptColumn, TrustRemoteCode, numbers
from dflash_lens.app.cli.output import StagePrinter, say, with_flag


@dataclass(frozen=True)
class JobFlags:
    prompts: Annotated[str | None, Option(metavar="FILE", help="A file, or a data set on the Hub.")] = None
    limit: Limit = None
    column: PromptColumn = None
    all_turns: AllTurns = False
    max_new_tokens: Annotated[int | None, Option(metavar="N", help="The longest answer.")] = None
    thinking: Annotated[bool | None, Option("--thinking/--no-thinking", help="Unset, the chat template decides.")] = (
        None
    )
    reasoning_effort: Annotated[str | None, Option(metavar="low|medium|high", help="For a target such as gpt-oss.")] = (
        None
    )
    dtype: DtypeName = "auto"
    answers_from_file: Annotated[bool, Option("--answers-from-file", help="For a target larger than memory.")] = False
    trace_with: Annotated[
        str | None, Option(metavar="builtin|vllm", help="What records the trace. Unset, builtin where it can.")
    ] = None
    trace_url: Annotated[str | None, Option(metavar="URL", help="A vLLM that writes hidden states; see `traces`.")] = (
        None
    )
    trace_folder: Annotated[
        str | None, Option(metavar="DIR", help="Where it writes them. Without a URL, speculators' training data.")
    ] = None
    trace_layers: Annotated[Many, Option(metavar="ID,...", help="The layer ids that vLLM was started with.")] = None
    gpu: Annotated[Many, Option(metavar="N,...", help="Which of the visible GPUs it may use.")] = None
    skip_memory_check: Annotated[bool, Option("--skip-memory-check", help="Run it even if it may not fit.")] = False
    trust_remote_code: TrustRemoteCode = False
    name: Annotated[str, Option(metavar="TEXT", help="A name for the stored run.")] = ""

    def __post_init__(self) -> None:
        if self.trust_remote_code:
            use_settings(trust_remote_code=True)

    def request_fields(self, pair: Pair | None, target: Target | None) -> dict[str, Any]:
        """`pair` chooses the prompts that a job has if none are given."""
        lists = {"gpus": numbers(self.gpu, "--gpu"), "trace_layers": numbers(self.trace_layers, "--trace-layers")}
        folder = None if self.trace_folder is None else str(pasted_path(self.trace_folder))
        values = self._values_for(JobRequest) | lists | {"trace_folder": folder}
        if folder and not self.trace_url and target:
            if self.prompts:
                raise InputError(
                    "Stored hidden states bring their own prompts. Leave --prompts out, or give --trace-url."
                )
            return values | stored_prompts(folder, target.checkpoint, self.limit)
        if not self.prompts:
            return values | {"prompts": default_prompts(pair)[: self.limit]}
        return values | {"prompts": self.read_prompts(self.prompts, self.column, self.limit)}

    def read_prompts(self, location: str, column: str | None = None, limit: int | None = None) -> list[Prompt]:
        found = open_prompts(location, column, limit)
        prompts, notes = turns_to_run(found.prompts, self.all_turns)
        for warning in (*found.warnings, *(with_flag(note, "--all-turns") for note in notes)):
            say(f"warning: {warning}")
        return prompts

    def start(self, kind: JobKind[Request, Result], request: Request) -> Job[Result]:
        return start_job(kind, request, current_settings().api_key.get_secret_value(), self.name)

    def _values_for(self, model: type[BaseModel]) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in model.model_fields}


@dataclass(frozen=True)
class BenchFlags(JobFlags):
    engine: Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(ENGINES)}.")] = DEFAULT_ENGINE
    drafts: Annotated[Many, Option(metavar="N,...", help="Draft lengths to sweep.")] = None
    concurrency: Annotated[Many, Option(metavar="N,...", help="Requests at once, to sweep (servers).")] = None
    min_confidence: Annotated[float, Option(metavar="P", help="Cut a DSpark block below this.")] = 0
    temperature: Annotated[float, Option(metavar="X", help="0 is greedy.")] = 0
    top_p: Annotated[float, Option(metavar="X", help="Sample from this share of the probability.")] = 1
    top_k: Annotated[int, Option(metavar="N", help="Sample from so many tokens; 0 is all.")] = 0
    seed: Annotated[int, Option(metavar="N", help="For sampling.")] = 0
    timeout_s: Annotated[float, Option("--timeout", metavar="SECONDS", help="For a server's next token.")] = 300
    tensor_parallel_size: Annotated[
        int, Option(metavar="N", help="The cards that a launched server is split over.")
    ] = 1
    kv_cache_dtype: Annotated[str, Option(metavar="NAME", help="Such as fp8, or llama.cpp's q8_0.")] = "auto"
    context_length: Annotated[
        int | None, Option(metavar="N", help="A launched server's; unset, what the prompts need.")
    ] = None
    memory_share: Annotated[float | None, Option(metavar="X", help="Of each card, for a launched server to take.")] = (
        None
    )
    max_sequences: Annotated[int | None, Option(metavar="N", help="A launched server's limit on requests at once.")] = (
        None
    )
    max_batched_tokens: Annotated[
        int | None, Option(metavar="N", help="A launched server's limit on tokens in a batch.")
    ] = None
    attention_backend: Annotated[str | None, Option(metavar="NAME", help="By the server's own name for it.")] = None
    expect_content: Annotated[str | None, Option(metavar="ID,...", help="Refuse if a model's files have changed.")] = (
        None
    )

    def request_fields(self, pair: Pair | None, target: Target | None) -> dict[str, Any]:
        sweeps = {
            "draft_lengths": numbers(self.drafts, "--drafts"),
            "concurrencies": numbers(self.concurrency, "--concurrency"),
        }
        parts = {"sampling": self._values_for(Sampling), "server": self._values_for(ServerOptions)}
        return self._values_for(BenchRequest) | super().request_fields(pair, target) | sweeps | parts

    def measure(self, kind: BenchmarkKind[AnyResults], request: BenchRequest) -> AnyResults:
        if self.expect_content:
            kind.check(request)  # Before any weights are downloaded or hashed.
            require_same_content(request, self.expect_content.split(","), StagePrinter())
        for warning in filter(
            None, (kind.restart_warning(request), None if request.url else busy_warning(request.gpus))
        ):
            say(f"note: {warning}")
        results = kind.result(follow(self.start(kind, request)).id)
        for remark in results.failure_notes:
            say(f"note: {remark}")
        return results


def follow(job: Job[Any], each_poll: Callable[[], None] = lambda: None) -> Run:
    """Print the job's progress and notes until it ends. Ctrl-C stops it, and the command then shows what it has."""
    try:
        return job.wait(StagePrinter(), lambda text: say(f"note: {text}"), each_poll)
    except KeyboardInterrupt:
        return load_run(job.run_id)
