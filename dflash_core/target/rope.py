"""RoPE settings, which configs spell in several ways."""

from typing import Any

from dflash_core.parsing.values import number

_NOT_SCALING = ("rope_theta", "partial_rotary_factor", "rope_type", "type", "mrope_section", "mrope_interleaved")


def scaling_of(settings: Any) -> dict[str, Any] | None:
    """The scaling in a `rope_parameters` or `rope_scaling` object, or None for plain RoPE."""
    if not isinstance(settings, dict):
        return None
    kind = settings.get("rope_type") or settings.get("type")
    if kind in (None, "default", "mrope"):
        return None
    return {"rope_type": kind} | {key: _typed(value) for key, value in settings.items() if key not in _NOT_SCALING}


def _typed(value: Any) -> Any:
    try:
        return number(value) if isinstance(value, str) else value
    except ValueError:
        return value


def with_scaling(settings: Any, scaling: dict[str, Any] | None) -> dict[str, Any]:
    """`rope_parameters` with its scaling replaced and the rest kept."""
    kept = settings if isinstance(settings, dict) else {}
    rest = {key: value for key, value in kept.items() if key in _NOT_SCALING and key not in ("rope_type", "type")}
    return (scaling_of(scaling) or {"rope_type": "default"}) | rest
