"""What a job is asked to do. A request is stored with its run, so it never holds a secret."""

import hashlib
import json
from enum import StrEnum
from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, PositiveInt, ValidationError, field_validator, model_validator

from dflash_core.errors import InputError
from dflash_core.families.registry import FAMILIES, family_of_config
from dflash_core.formatting import format_value
from dflash_core.limits import MAX_CONCURRENCY, MAX_DRAFTS, MAX_NEW_TOKENS, MAX_TREE_BUDGET
from dflash_core.workload.prompts import Prompt

DEFAULT_ENGINE = "torch"
DEFAULT_NEW_TOKENS = 128
MIN_CALIBRATION_PROMPTS = 4
NGRAM_SIZES = range(2, 6)
"""The lengths of the text's end that n-gram lookup tries to match."""
ANSWERS_FROM_FILE_NOTE = "These figures are approximate: the answers came from the prompts file, not from the target."
KvDtype = Literal["auto", "bfloat16", "fp8_e4m3", "fp8_e5m2"]
Dtype = Literal["auto", "bfloat16", "float16", "float32"]


def stored_as(key: str) -> Any:
    """For a field that has another name in stored and exported runs."""
    return Field(validation_alias=key, serialization_alias=key)


class Method(StrEnum):
    DFLASH = "dflash"
    DSPARK = "dspark"
    EAGLE3 = "eagle3"
    MTP = "mtp"
    NGRAM = "ngram"

    @property
    def has_file(self) -> bool:
        """It runs a drafter of one of the families."""
        return any(family.method == self for family in FAMILIES)

    @property
    def is_in_target(self) -> bool:
        return self is Method.MTP

    @property
    def always_drafts(self) -> bool:
        """A lookup that finds no match leaves a step without drafts."""
        return self is not Method.NGRAM


class ServerOptions(BaseModel, frozen=True, defer_build=True):
    """For a server that we launch. None leaves a setting to the memory plan, or else to the server."""

    tensor_parallel_size: int = Field(default=1, ge=1, le=64)
    kv_cache_dtype: KvDtype = "auto"
    context_length: PositiveInt | None = None
    memory_share: float | None = Field(default=None, gt=0, le=1)
    max_sequences: PositiveInt | None = None
    max_batched_tokens: PositiveInt | None = None
    attention_backend: str | None = Field(default=None, pattern=r"^[A-Za-z][A-Za-z0-9_]{0,39}$")


class Sampling(BaseModel, frozen=True, defer_build=True):
    temperature: float = Field(default=0, ge=0, le=10)
    top_p: float = Field(default=1, gt=0, le=1)
    top_k: int = Field(default=0, ge=0)
    seed: int = Field(default=0, ge=0, lt=2**31)

    def for_prompt(self, index: int) -> "Sampling":
        return self.model_copy(update={"seed": (self.seed + index) % 2**31})


GREEDY = Sampling.model_construct()


class BaseRequest(BaseModel, frozen=True, defer_build=True, validate_by_name=True, serialize_by_alias=True):
    drafter: str | None = None
    target: str | None = None


class WeightsRequest(BaseRequest, frozen=True):
    """For the values of `drafter`, which here may be any checkpoint."""

    against: str | None = None
    layers: list[Annotated[int, Field(ge=0)]] = []
    """Empty means every tensor."""


class JobRequest(BaseRequest, frozen=True):
    """For a job that runs a target on prompts."""

    config: dict[str, Any] | None = None
    """The drafter's config.json, as edited."""
    prompts: list[Prompt] = Field(min_length=1)
    max_new_tokens: int = Field(default=DEFAULT_NEW_TOKENS, ge=1, le=MAX_NEW_TOKENS)
    thinking: bool | None = None
    """None leaves it to the chat template."""
    dtype: Dtype = "auto"
    answers_from_file: Annotated[bool, stored_as("estimate")] = False
    """Trace the answers in the prompts file, in one forward pass, for a target too large to generate with."""
    gpus: list[Annotated[int, Field(ge=0)]] = []
    """The indexes of the visible GPUs that it may use. Empty means any."""
    skip_memory_check: bool = False
    layers_per_gpu: tuple[int, ...] = Field(default=(), exclude=True)
    """Set by the worker from the memory plan, and never stored."""

    @model_validator(mode="after")
    def _has_answers_to_trace(self) -> Self:
        unanswered = [
            number for number, prompt in enumerate(self.prompts, start=1) if not (prompt.answer and prompt.is_complete)
        ]
        if self.answers_from_file and unanswered:
            raise ValueError(
                "Taking answers from the file needs conversations that end in one, but prompt "
                f"{unanswered[0]} has none."
            )
        return self

    @property
    def keeps_off_gpus(self) -> bool:
        return False

    @property
    def prompts_digest(self) -> str:
        return hashlib.sha256(json.dumps([prompt.content for prompt in self.prompts]).encode()).hexdigest()

    @property
    def locations(self) -> list[str]:
        """The checkpoints that the job uses."""
        return [location for location in (self.drafter, self.target) if location]


class CalibrationRequest(JobRequest, frozen=True):
    stated: list[str] = []
    """Fields that were stated, typed or measured. Only a clear win replaces those."""

    @model_validator(mode="after")
    def _has_prompts_to_hold_out(self) -> Self:
        if (count := len({prompt.model_dump_json() for prompt in self.prompts})) < MIN_CALIBRATION_PROMPTS:
            raise ValueError(
                f"Calibration needs at least {MIN_CALIBRATION_PROMPTS} different prompts, since some are held out, "
                f"but there are {count}. Give 24 or more for a clear result."
            )
        return self


class BenchRequest(JobRequest, frozen=True):
    engine: str = DEFAULT_ENGINE
    sampling: Sampling = Sampling()
    draft_lengths: list[Annotated[int, Field(ge=1, le=MAX_DRAFTS)]] = []
    """Empty means each drafter's own: what its block gives, or 3 without one."""
    tree_budgets: list[Annotated[int, Field(ge=1, le=MAX_TREE_BUDGET)]] = []
    concurrencies: list[Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]] = Field(default=[1], min_length=1)
    methods: list[Method] = Field(default=[Method.DFLASH], min_length=1)
    """`dflash` stands for the request's own drafter, whatever its family."""
    eagle3: str | None = None
    """An EAGLE-3 drafter beside the request's own."""
    min_confidence: float = Field(default=0, ge=0, le=1)
    """A drafter with a confidence head cuts its block before the first draft that it rates lower."""
    rank_with: Annotated[list[str], stored_as("rivals")] = []
    """More drafters to set beside the request's own, each under its own config. A bare one borrows `config`."""
    replay_run: Annotated[int | None, stored_as("beside")] = None
    """The server run whose acceptance a replay checks."""
    url: str | None = None
    baseline_url: str | None = None
    timeout_s: float = Field(default=300, gt=0)
    """How long a server may go without sending a token."""
    server: ServerOptions = ServerOptions()

    @field_validator("draft_lengths", "tree_budgets", "concurrencies", "methods", "rank_with")
    @classmethod
    def _each_once(cls, values: list[Any]) -> list[Any]:
        """A value that came twice would put two passes' records under one name."""
        return list(dict.fromkeys(values))

    @field_validator("url", "baseline_url")
    @classmethod
    def _as_server_root(cls, url: str | None) -> str | None:
        return server_root(url) if url and url.strip() else None

    @property
    def locations(self) -> list[str]:
        return [*super().locations, *filter(None, [self.eagle3]), *self.rank_with]

    @property
    def urls(self) -> list[str]:
        """The running servers that it measures."""
        return [url for url in (self.url, self.baseline_url) if url]

    @property
    def own_method(self) -> Method | None:
        """The method that runs the request's own drafter. None if only other methods are asked for."""
        own = Method(family_of_config(self.config or {}).method)
        return own if {own, Method.DFLASH} & set(self.methods) else None

    @property
    def other_drafters(self) -> list[str]:
        eagle3 = [self.eagle3] if self.eagle3 and Method.EAGLE3 in self.methods else []
        return list(dict.fromkeys([*self.rank_with, *eagle3]))

    @property
    def contender_count(self) -> int:
        drafters = {*self.other_drafters, *[self.drafter] * bool(self.own_method)}
        return len(drafters) + sum(not method.has_file for method in self.methods)


class TrainingRequest(JobRequest, frozen=True):
    """`config` is for every checkpoint. Without one, each runs under its own."""

    sources: list[str] = Field(min_length=1)
    """Trainers' folders, or single checkpoints. `drafter` is the first."""
    reference: str | None = None
    """What the checkpoints are set against: a method without a file, or a drafter."""
    drafts: int | None = Field(default=None, ge=1, le=MAX_DRAFTS)
    """None means the first checkpoint's own."""
    watch: bool = False

    @property
    def keeps_off_gpus(self) -> bool:
        """Training has them, unless the user names some."""
        return not self.gpus

    @property
    def reference_method(self) -> Method | None:
        return next((each for each in Method if each == self.reference and not each.has_file), None)

    @property
    def locations(self) -> list[str]:
        """Not the checkpoints, which may change and vanish while it runs."""
        return [each for each in (self.target, None if self.reference_method else self.reference) if each]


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


def given_options(options: dict[str, Any]) -> dict[str, Any]:
    """Drop the options that are None or an empty list, so that they take their defaults."""
    return {name: value for name, value in options.items() if value is not None and value != []}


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
