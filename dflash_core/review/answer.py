"""What an engine's own loader made of a drafter."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal


@dataclass(frozen=True)
class LayerInEffect:
    window: int | None
    causal: bool
    rope_theta: float | None = None
    rope_factor: float | None = None
    """By how much RoPE is stretched."""
    rope_share: float | None = None
    """The share of each head that RoPE turns."""


@dataclass(frozen=True)
class Answer:
    """A setting is None, or empty, where the loader did not get that far or does not show it."""

    version: str | None = None
    runner: str | None = None
    """vLLM has two, which read some keys differently."""
    model_class: str | None = None
    error: str | None = None
    """The engine's own words, if it refused the drafter."""
    unknown_because: str | None = None
    """Why there is no answer."""
    never_loaded: list[str] = field(default_factory=list)
    """The engine's parameters, or parts of fused ones, that no tensor filled."""
    ignored: list[str] = field(default_factory=list)
    cut_short: list[str] = field(default_factory=list)
    """The tensors of which it read only a part."""
    padded: list[str] = field(default_factory=list)
    """The tensors that it filled up with zeros."""
    taps: list[int] | None = None
    """As layer outputs, counted from 0."""
    fc_width: int | None = None
    mask_token_id: int | None = None
    layers: list[LayerInEffect] = field(default_factory=list)
    head: Literal["own", "target", "embedding"] | None = None
    head_rows: int | None = None
    token_map_rows: int | None = None
    rms_norm_eps: float | None = None

    @classmethod
    def of(cls, content: dict[str, Any]) -> "Answer":
        return replace(cls(**content), layers=[LayerInEffect(**layer) for layer in content.get("layers", ())])
