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
    context_length: int | None = None
    max_sequences: int | None = None
    memory_share: float | None = None
    """These three are the limits that a launched server was given."""
    drafter_sha256: str | None = None
    target_sha256: str | None = None
    has_thinking_mode: bool = False


class RunProgress(BaseModel, frozen=True, defer_build=True):
    """What a run is doing now. It is not part of the result."""

    stage: str | None = None
    fraction: float | None = None
