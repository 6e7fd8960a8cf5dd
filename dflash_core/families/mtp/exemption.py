"""Whether a quantised target's config leaves its 16-bit MTP head alone. Engines build the head as that config says."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any

from dflash_core.families.mtp.head import PREFIX, Head
from dflash_core.target.quantisation import quantisation_of
from dflash_core.target.target import Target


def _is_or_matches(module: str, entry: str) -> bool:
    with suppress(re.error):
        return bool(re.match(entry.removeprefix("re:"), module)) if entry.startswith("re:") else entry == module
    return False


def _holds_or_fits(module: str, entry: str) -> bool:
    return entry in module or fnmatch(module, entry)


@dataclass(frozen=True)
class Scheme:
    """How one quantisation method names what it leaves alone, as vLLM reads it."""

    keys: tuple[str, ...]
    """The first that a config has counts. Without any, the first is added."""
    covers: Callable[[str, str], bool]
    whole_head: str | None = None
    """One entry for all of it. None where each module must be named."""
    is_detected: bool = False
    """Some engine finds an unquantised head by itself, so a missing entry may do no harm."""


SCHEMES = {
    "compressed-tensors": Scheme(("ignore",), _is_or_matches, r"re:^mtp\..*"),
    "quark": Scheme(("exclude",), _is_or_matches),
    "fp8": Scheme(("ignored_layers", "modules_to_not_convert"), str.__eq__),
    "modelopt": Scheme(("ignore", "exclude_modules"), _holds_or_fits, "mtp*", is_detected=True),
    "awq": Scheme(("modules_to_not_convert",), _holds_or_fits, "mtp", is_detected=True),
    "gptq": Scheme(("dynamic",), lambda _, entry: entry.startswith("-:") and "mtp" in entry, "-:.*mtp.*", True),
}


def scheme_of(target: Target) -> Scheme | None:
    return SCHEMES.get((quantisation_of(target) or "").partition("_")[0])


def plain_modules(head: Head) -> list[str]:
    """Its linear layers, if none of its weights is quantised."""
    if any(tensor.dtype not in ("BF16", "F16", "F32") for tensor in head.tensors.values()):
        return []
    matrices = (name.removesuffix(".weight") for name, tensor in head.tensors.items() if len(tensor.shape) > 1)
    return sorted({PREFIX + re.sub(r"(?<=\.experts)\.\w+_proj$", "", name) for name in matrices})


def missing_entries(head: Head, settings: dict[str, Any]) -> tuple[str, list[str]] | None:
    """The key of the target's quantisation `settings`, and what it lacks. None if it lacks nothing that we know of."""
    if (scheme := scheme_of(head.target)) is None:
        return None
    side_files_key = "exclude_modules" if "quant_algo" in settings and "quant_method" not in settings else None
    key = next((key for key in scheme.keys if settings.get(key)), side_files_key or scheme.keys[0])
    entries = list(map(str, stated)) if isinstance(stated := settings.get(key), list | dict) else []
    routers = (".gate", ".shared_expert_gate")  # They are never quantised.
    modules = [module for module in plain_modules(head) if not module.endswith(routers)]
    lacking = [module for module in modules if not any(scheme.covers(module, entry) for entry in entries)]
    return (key, [scheme.whole_head] if scheme.whole_head else lacking) if lacking else None


def with_exemption(head: Head, settings: dict[str, Any]) -> dict[str, Any]:
    if (missing := missing_entries(head, settings)) is None:
        return settings
    key, entries = missing
    if key == "dynamic":  # GPTQ's maps a pattern to its settings, and the first that fits counts.
        return settings | {key: {entry: {} for entry in entries} | (settings.get(key) or {})}
    return settings | {key: [*(settings.get(key) or ()), *entries]}
