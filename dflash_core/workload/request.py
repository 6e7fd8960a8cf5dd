"""What a job is asked to do. A request is stored with its run, so it never holds a secret."""

import hashlib
import json
from enum import StrEnum
from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, PositiveInt, ValidationError, field_validator, model_validator

from dflash_core.errors import InputError
from dflash_core.formatting import format_value
from dflash_core.limits import MAX_CONCURRENCY, MAX_DRAFTS, MAX_NEW_TOKENS, MAX_TREE_BUDGET
from dflash_core.workload.prompts import Prompt
from dflash_core.workload.records import Variant

DEFAULT_NEW_TOKENS = 128
MIN_CALIBRATION_PROMPTS = 4
USUAL_DRAFTS = 3  # For the methods that have no block size.
KvDtype = Literal["auto", "bfloat16", "fp8_e4m3", "fp8_e5m2"]
Dtype = Literal["auto", "bfloat16", "float16", "float32"]


class Engine(StrEnum):
    TORCH = "torch"
    REPLAY = "replay"
    VLLM = "vllm"
    SGLANG = "sglang"

    @property
    def label(self) -> str:
        return {"torch": "Built-in", "replay": "Replay", "vllm": "vLLM", "sglang": "SGLang"}[self]

    @property
    def is_server(self) -> bool:
        return self in (Engine.VLLM, Engine.SGLANG)


class Method(StrEnum):
    DFLASH = "dflash"
    MTP = "mtp"
    EAGLE3 = "eagle3"
    NGRAM = "ngram"


class ServerOptions(BaseModel, frozen=True):
    """For a server that we launch. None leaves a setting to the memory plan, or else to the server."""

    tensor_parallel_size: int = Field(default=1, ge=1, le=64)
    kv_cache_dtype: KvDtype = "auto"
    context_length: PositiveInt | None = None
    memory_share: float | None = Field(default=None, gt=0, le=1)
    max_sequences: PositiveInt | None = None
    max_batched_tokens: PositiveInt | None = None
    attention_backend: str | None = Field(default=None, pattern=r"^[A-Za-z][A-Za-z0-9_]{0,39}$")


class Sampling(BaseModel, frozen=True):
    temperature: float = Field(default=0, ge=0, le=10)
    top_p: float = Field(default=1, gt=0, le=1)
    top_k: int = Field(default=0, ge=0)
    seed: int = Field(default=0, ge=0, lt=2**31)

    def for_prompt(self, index: int) -> "Sampling":
        return self.model_copy(update={"seed": (self.seed + index) % 2**31})


class JobRequest(BaseModel, frozen=True):
    drafter: str | None = None
    target: str | None = None
    config: dict[str, Any] | None = None
    """The drafter's config.json, as edited."""
    prompts: list[Prompt] = Field(min_length=1)
    max_new_tokens: int = Field(default=DEFAULT_NEW_TOKENS, ge=1, le=MAX_NEW_TOKENS)
    thinking: bool | None = None
    """None leaves it to the chat template."""
    dtype: Dtype = "auto"
    estimate: bool = False
    """Trace the answers in the prompts file, in one forward pass, for a target too large to generate with."""
    gpus: list[Annotated[int, Field(ge=0)]] = []
    """Among the visible ones, those that it may use. Empty means any."""
    skip_memory_check: bool = False
    layers_per_gpu: tuple[int, ...] = Field(default=(), exclude=True)
    """Set by the worker from the memory plan, and never stored."""

    @model_validator(mode="after")
    def _has_answers_to_trace(self) -> Self:
        unanswered = [number for number, prompt in enumerate(self.prompts, start=1) if not prompt.answer]
        if self.estimate and unanswered:
            raise ValueError(
                f"An estimate needs conversations that end in an answer, but prompt {unanswered[0]} has none."
            )
        return self

    @property
    def uses_traces(self) -> bool:
        return True

    @property
    def prompts_digest(self) -> str:
        return hashlib.sha256(json.dumps([prompt.messages for prompt in self.prompts]).encode()).hexdigest()

    @property
    def locations(self) -> list[str]:
        """The checkpoints that the job uses."""
        return [location for location in (self.drafter, self.target) if location]

    @property
    def urls(self) -> list[str]:
        """The running servers that the job measures, in place of this machine's devices."""
        return []


class CalibrationRequest(JobRequest, frozen=True):
    stated: list[str] = []
    """Fields that were stated, typed or measured. Only a clear win replaces those."""

    @model_validator(mode="after")
    def _has_prompts_to_hold_out(self) -> Self:
        if (count := len({prompt.model_dump_json() for prompt in self.prompts})) < MIN_CALIBRATION_PROMPTS:
            raise ValueError(
                f"Calibration needs at least {MIN_CALIBRATION_PROMPTS} different prompts, since some are held out, "
                f"but there are {count}. 24 or more settle close calls."
            )
        return self


class BenchRequest(JobRequest, frozen=True):
    engine: Engine = Engine.TORCH
    sampling: Sampling = Sampling()
    draft_lengths: list[Annotated[int, Field(ge=1, le=MAX_DRAFTS)]] = []
    """Empty means the block size less one."""
    tree_budgets: list[Annotated[int, Field(ge=1, le=MAX_TREE_BUDGET)]] = []
    concurrencies: list[Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]] = Field(default=[1], min_length=1)
    methods: list[Method] = Field(default=[Method.DFLASH], min_length=1)
    eagle3: str | None = None
    """The drafter for that method."""
    rivals: list[str] = []
    """More drafters for a replay to rank, each under its own config. A bare one borrows `config`."""
    beside: int | None = None
    """The server run whose acceptance a replay checks."""
    url: str | None = None
    baseline_url: str | None = None
    timeout_s: float = Field(default=300, gt=0)
    """How long a server may go without sending a token."""
    server: ServerOptions = ServerOptions()

    @field_validator("draft_lengths", "tree_budgets", "concurrencies", "methods", "rivals")
    @classmethod
    def _each_once(cls, values: list[Any]) -> list[Any]:
        """A value that came twice would put two passes' records under one name."""
        return list(dict.fromkeys(values))

    @field_validator("url", "baseline_url")
    @classmethod
    def _as_server_root(cls, url: str | None) -> str | None:
        return server_root(url) if url and url.strip() else None

    @model_validator(mode="after")
    def _suits_its_engine(self) -> Self:
        is_server, is_replay = self.engine.is_server, self.engine is Engine.REPLAY
        most, count = max(self.concurrencies), len(self.prompts)
        faults = {
            "A URL names a running vLLM or SGLang, so the engine must be one of those.": self.urls and not is_server,
            "A baseline URL needs the URL of the server that speculates.": self.baseline_url and not self.url,
            "Neither server builds draft trees: use the built-in engine or replay.": self.tree_budgets and is_server,
            "Only vLLM and SGLang take requests at once.": self.concurrencies != [1] and not is_server,
            "Only vLLM and SGLang run methods other than DFlash.": self.methods != [Method.DFLASH] and not is_server,
            "A running server has one method and one draft length, fixed when it started.": self.url
            and (self.draft_lengths or len(self.methods) > 1),
            "The eagle3 method needs an EAGLE-3 drafter.": Method.EAGLE3 in self.methods
            and not (self.eagle3 or self.url),
            "Replay holds for greedy decoding only: set the temperature to 0.": is_replay and self.sampling.temperature,
            "Only replay works from the answers in a file.": self.estimate and not is_replay,
            "Only replay ranks several checkpoints.": self.rivals and not is_replay,
            f"{most} requests at once need as many prompts, but there are {count}.": most > count,
        }
        if fault := next((text for text, holds in faults.items() if holds), None):
            raise ValueError(fault)
        return self

    @property
    def locations(self) -> list[str]:
        return [*super().locations, *filter(None, [self.eagle3]), *self.rivals]

    @property
    def urls(self) -> list[str]:
        return [url for url in (self.url, self.baseline_url) if url]

    @property
    def uses_traces(self) -> bool:
        return self.engine is Engine.REPLAY

    @property
    def restart_warning(self) -> str | None:
        starts = len(self.variants(1)) + 1
        if not self.engine.is_server or self.url or starts == 2:
            return None
        return (
            f"{self.engine.label} will start {starts} times, loading the target each time: once for each method and "
            "draft length, and once for the baseline that they share."
        )

    def variants(self, block_drafts: int) -> list[Variant]:
        """The ways of speculating that are to be measured, one request at a time."""
        return [
            Variant(method=method, drafts=drafts, tree_budget=budget)
            for method in self.methods
            for drafts in self.draft_lengths or [block_drafts if method is Method.DFLASH else USUAL_DRAFTS]
            for budget in [0, *self.tree_budgets]
        ]


def server_root(url: str) -> str:
    """`http://host:port`, from that or from an OpenAI base URL."""
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        is_plain = (
            parts.hostname and parts.port != 0 and parts.scheme in ("http", "https") and url.strip().isprintable()
        )
    except ValueError:
        is_plain = False
    if not is_plain or parts.username is not None or parts.query or parts.fragment:
        # It is not quoted back, because it may hold a password.
        raise InputError(
            "A server's URL looks like http://host:8000, with no password or query. Give a key separately."
        )
    path = parts.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
    return f"{parts.scheme}://{parts.netloc.lower()}{path}"


Model = TypeVar("Model", bound=BaseModel)


def validated(model: type[Model], **values: Any) -> Model:
    """Build a request from what a user gave, with a plain message for a value out of range."""
    try:
        return model(**values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = next((part for part in reversed(error["loc"]) if isinstance(part, str)), None)
        rule = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        raise InputError(f"{name} cannot be {format_value(error['input'], 60)}: {rule}." if name else rule) from None
