"""What any run records about itself. A kind of job adds its own fields in a subclass."""

from pydantic import BaseModel


class RunFacts(BaseModel, frozen=True, defer_build=True):
    """Kept with the run. None means that it was not recorded."""

    notes: list[str] = []
    """Caveats that belong beside the figures."""
    engine_version: str | None = None
    hardware: str | None = None
    device: str | None = None
    dtype: str | None = None
    kernels: str | None = None
    decoding_step: str | None = None
    """On the built-in engine: our step of fixed shape, captured or not, or transformers' pass and the reason."""
    trace_source: str | None = None
    """A TraceSource, for a job that uses a trace."""
    traced_by: str | None = None
    """The program that recorded that trace, with its version and dtype."""
    context_length: int | None = None
    max_sequences: int | None = None
    memory_share: float | None = None
    """These three are the limits that a launched server was given."""
    drafter_sha256: str | None = None
    target_sha256: str | None = None
    target_content: str | None = None
    """For a job that uses a trace, a hash of the target's weights and of the files that shape its answers."""
    weights: dict[str, str] = {}
    """The digest of every checkpoint that it ran, by where that was then."""
    has_thinking_mode: bool = False
    thinks_by_default: bool | None = None
    """What the chat template does where the request leaves thinking unset."""


class RunProgress(BaseModel, frozen=True, defer_build=True):
    """What a run is doing now. It is not part of the result."""

    stage: str | None = None
    fraction: float | None = None
