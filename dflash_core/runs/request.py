"""What a job is asked to do. A request is stored with its run, so it never holds a secret."""

import hashlib
import json
import os
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any, Literal, Self, TypedDict, get_args

from pydantic import BaseModel, Field, PositiveInt, field_validator, model_validator

from dflash_core.errors import InputError
from dflash_core.families.registry import FAMILIES, family_of_config
from dflash_core.hosts import server_root
from dflash_core.limits import MAX_NEW_TOKENS, TRACE_BATCH_TOKENS
from dflash_core.prompts.prompt import Prompt
from dflash_core.runs.options import given_options
from dflash_core.runs.records import METHOD_LABELS

DEFAULT_NEW_TOKENS = 128
NGRAM_SIZES = range(2, 6)
"""The lengths of the text's end that n-gram lookup tries to match."""
ANSWERS_FROM_FILE_NOTE = "These figures are approximate: the answers came from the prompts file, not from the target."
KvDtype = Literal[
    "auto", "bfloat16", "fp8_e4m3", "fp8_e5m2", "f32", "f16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"
]  # fmt: skip
LLAMACPP_CACHE_TYPES = {
    "f32": 32,
    "f16": 16,
    "q8_0": 8.5,
    "q5_1": 6,
    "q5_0": 5.5,
    "q4_1": 5,
    "q4_0": 4.5,
    "iq4_nl": 4.5,
}
"""Those that only it has, with their bits a value."""
_KV_SPELLINGS = {"fp8": "fp8_e4m3", "bf16": "bfloat16"}
ReasoningEffort = Literal["low", "medium", "high"]
Dtype = Literal["auto", "bfloat16", "float16", "float32"]
TraceWith = Literal["builtin", "vllm"]


def cache_types(is_llamacpp: bool) -> list[str]:
    others = ("fp8_e4m3", "fp8_e5m2") if is_llamacpp else LLAMACPP_CACHE_TYPES
    return [name for name in get_args(KvDtype) if name not in others]


class Method(StrEnum):
    DFLASH = "dflash"
    DSPARK = "dspark"
    EAGLE3 = "eagle3"
    MTP = "mtp"
    NGRAM = "ngram"

    @property
    def label(self) -> str:
        return METHOD_LABELS[self]

    @property
    def has_file(self) -> bool:
        """True if the method needs a drafter's file."""
        return any(family.method == self for family in FAMILIES)

    @property
    def always_drafts(self) -> bool:
        """A lookup that finds no match leaves a step without drafts."""
        return self is not Method.NGRAM


class TraceSource(StrEnum):
    """Where a trace comes from."""

    BUILTIN = "builtin"
    VLLM = "vllm"
    """One that the job launches."""
    ATTACHED = "attached vllm"
    STORED = "stored states"
    """Those that speculators made for training."""


class TraceOptions(TypedDict, total=False):
    """The fields of a JobRequest that say where its trace comes from."""

    trace_with: TraceWith | None
    trace_url: str | None
    trace_folder: str | os.PathLike[str] | None
    trace_layers: Sequence[int]


class ServerOptions(BaseModel, frozen=True, defer_build=True):
    """For a server that we launch. None leaves a setting to the memory plan, or else to the server."""

    tensor_parallel_size: int = Field(default=1, ge=1, le=64)
    kv_cache_dtype: KvDtype = "auto"
    context_length: PositiveInt | None = None
    memory_share: float | None = Field(default=None, gt=0, le=1)
    max_sequences: PositiveInt | None = None
    max_batched_tokens: PositiveInt | None = None
    attention_backend: str | None = Field(default=None, pattern=r"^[A-Za-z][A-Za-z0-9_]{0,39}$")

    @field_validator("kv_cache_dtype", mode="before")
    @classmethod
    def _in_any_engines_spelling(cls, name: Any) -> Any:
        return _KV_SPELLINGS.get(name.lower(), name.lower()) if isinstance(name, str) else name


class Sampling(BaseModel, frozen=True, defer_build=True):
    temperature: float = Field(default=0, ge=0, le=10)
    top_p: float = Field(default=1, gt=0, le=1)
    top_k: int = Field(default=0, ge=0)
    seed: int = Field(default=0, ge=0, lt=2**31)

    def for_prompt(self, index: int) -> "Sampling":
        return self.model_copy(update={"seed": (self.seed + index) % 2**31})


GREEDY = Sampling.model_construct()


class ContenderRequest(BaseModel, frozen=True, defer_build=True):
    """One way of drafting: a drafter with its config, an MTP head, or n-gram lookup."""

    method: Method
    """For a drafter it may be left out, since the config shows it."""
    drafter: str | None = None
    config: dict[str, Any] | None = None
    """The drafter's config.json, as edited. None means its own."""
    name: str = ""
    """Set where a run has several drafters."""

    @model_validator(mode="before")
    @classmethod
    def _with_method(cls, values: Any) -> Any:
        if isinstance(values, dict) and "method" not in values and isinstance(values.get("config") or {}, dict):
            return values | {"method": family_of_config(values.get("config") or {}).method}
        return values


class BaseRequest(BaseModel, frozen=True, defer_build=True):
    target: str | None = None

    @property
    def subject(self) -> str | None:
        """The checkpoint that its run is listed under."""
        return None


class JobRequest(BaseRequest, frozen=True):
    """For a job that runs a target on prompts."""

    contenders: list[ContenderRequest] = []
    prompts: list[Prompt] = Field(min_length=1)
    max_new_tokens: int = Field(default=DEFAULT_NEW_TOKENS, ge=1, le=MAX_NEW_TOKENS)
    thinking: bool | None = None
    reasoning_effort: ReasoningEffort | None = None
    """None leaves each of these two to the chat template."""
    dtype: Dtype = "auto"
    answers_from_file: bool = False
    """Trace the answers in the prompts file, in one forward pass, for a target too large to generate with."""
    gpus: list[Annotated[int, Field(ge=0)]] = []
    """The indexes of the visible GPUs that it may use. Empty means any."""
    skip_memory_check: bool = False
    server: ServerOptions = ServerOptions()
    trace_with: TraceWith | None = None
    """None means the built-in engine where that can run the target, and else vLLM."""
    trace_url: str | None = None
    """A vLLM that was started for extraction."""
    trace_folder: str | None = None
    """Where that server writes. Without a server, speculators' training data."""
    trace_layers: list[Annotated[int, Field(ge=0)]] = []
    """The layers that those files hold, by vLLM's ids, which count a layer's output as the next one's input."""
    layers_per_gpu: tuple[int, ...] = Field(default=(), exclude=True)
    trace_batch_tokens: int = Field(default=TRACE_BATCH_TOKENS, exclude=True)
    """These two are set by the worker from the memory plan, and never stored."""

    @field_validator("trace_url")
    @classmethod
    def _as_trace_server(cls, url: str | None) -> str | None:
        return server_root(url) if url and url.strip() else None

    @model_validator(mode="after")
    def _has_one_trace_source(self) -> Self:
        if (self.trace_url or self.trace_layers) and not self.trace_folder:
            raise InputError("Name the folder that the hidden states are written to.", "--trace-folder")
        if self.trace_folder and self.trace_with == "builtin":
            raise InputError("The built-in engine reads no folder of hidden states. Leave one out.", "--trace-with")
        if self.trace_source is TraceSource.STORED and not self.trace_layers:
            raise InputError(
                "Stored hidden states do not say which layers they are of. Give the ids that vLLM was started with.",
                "--trace-layers",
            )
        return self

    @property
    def trace_source(self) -> TraceSource | None:
        """None until the job has chosen."""
        if self.trace_folder:
            return TraceSource.ATTACHED if self.trace_url else TraceSource.STORED
        return TraceSource(self.trace_with) if self.trace_with else None

    @property
    def searches_layers(self) -> bool:
        """Whether it needs every layer of its short prompts, and not only a drafter's taps."""
        return False

    @property
    def wants_spare_layers(self) -> bool:
        """Whether a source may keep them anyway, which spares a later calibration its trace."""
        return True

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
    def is_cpu_only(self) -> bool:
        return False

    @property
    def template_options(self) -> dict[str, Any]:
        """The chat template's variables that are set."""
        return given_options({"enable_thinking": self.thinking, "reasoning_effort": self.reasoning_effort})

    @property
    def prompt_mode(self) -> object:
        """For the key of a trace or a score. Without a reasoning effort it is `thinking` alone."""
        return [self.thinking, self.reasoning_effort] if self.reasoning_effort else self.thinking

    @property
    def prompts_digest(self) -> str:
        return hashlib.sha256(json.dumps([prompt.content for prompt in self.prompts]).encode()).hexdigest()

    @property
    def locations(self) -> list[str]:
        """The checkpoints that the job uses."""
        return [location for location in (*(each.drafter for each in self.contenders), self.target) if location]

    @property
    def first_drafter(self) -> ContenderRequest | None:
        return next((each for each in self.contenders if each.drafter), None)

    @property
    def subject(self) -> str | None:
        return self.first_drafter.drafter if self.first_drafter else None
