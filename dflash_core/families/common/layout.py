"""The authors' config layout: what a file states, and how to change it so that every engine sees the change."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from dflash_core.families.common.fields import AUX_LAYER_IDS, ORIGINS_KEY, Field
from dflash_core.families.dflash.fields import FIELDS, NULLABLE, D
from dflash_core.formatting import format_value
from dflash_core.origins import Origin, Provenance
from dflash_core.parsing.dotted import drop, find, has, put
from dflash_core.parsing.values import depth, is_mistyped, size, whole, whole_or_list
from dflash_core.target.layer_types import FULL, SLIDING
from dflash_core.target.rope import scaling_of, with_scaling

FIRST_SLIDING_LAYER = 28  # Qwen3Config's default max_window_layers.


@dataclass(frozen=True)
class StatedConfig:
    """A config file, read once into typed values."""

    document: dict[str, Any]
    places: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each field, its value at every path that gives one, in order of precedence."""
    values: dict[str, Any] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    mistyped: dict[str, str] = field(default_factory=dict)
    nulls: dict[str, str] = field(default_factory=dict)
    """For each field that must not be null, the place where an engine finds it so."""

    def __getitem__(self, name: str) -> Any:
        """The stated value, or what engines assume without one."""
        if name == "layer_types" and name not in self.values:
            return [FULL] * int(self["num_hidden_layers"])
        return self.values.get(name, FIELDS[name].absent)

    @property
    def drafts(self) -> int:
        """Drafts a step. With sample_from_anchor, the anchor's position gives one too."""
        return int(self["block_size"]) - (not self["sample_from_anchor"])


def read_stated(document: dict[str, Any]) -> StatedConfig:
    stated = StatedConfig(document)
    for setting in FIELDS.values():
        for place in setting.places:
            if (raw := find(document, place)) is not None:
                _read_place(stated, setting, place, raw)
            elif has(document, place) and setting.name not in NULLABLE and not _is_shadowed(stated, setting, place):
                stated.nulls.setdefault(setting.name, place)
    stated.values.update({name: next(iter(places.values())) for name, places in stated.places.items()})
    stated.values.pop("rope_scaling", None)
    rope = document.get("rope_scaling") or document.get("rope_parameters") or {}
    if scaling := scaling_of(rope):
        stated.values["rope_scaling"] = scaling
        for key, value in scaling.items():
            if key != "rope_type" and rope[key] != value:
                stated.mistyped["rope_scaling"] = (
                    f"RoPE's {key} is written as {format_value(rope[key])}, not as a number."
                )
    for name in ("dflash_config", "rope_parameters"):
        if not isinstance(document.get(name), dict | None):
            stated.unreadable[name] = f"{name} is {format_value(document[name])}, but must be an object, {{...}}."
    stated.values.update(_implied_masks(stated))
    if is_dspark(document):
        stated.values.setdefault("sample_from_anchor", True)
    return stated


def is_dspark(document: dict[str, Any]) -> bool:
    """DSpark's class samples from the anchor, unless sample_from_anchor is false at the top level."""
    return "dspark" in f"{document.get('architectures')}".lower()


def _is_shadowed(stated: StatedConfig, setting: Field, place: str) -> bool:
    """True if a path of higher precedence has a value. Never inside rope_scaling, which replaces rope_parameters."""
    return setting.name in stated.places and not place.startswith("rope_scaling.")


def _read_place(stated: StatedConfig, setting: Field, place: str, raw: Any) -> None:
    try:
        value = setting.read(raw)
    except ValueError as expected:
        stated.unreadable[setting.name] = f"{place} is {format_value(raw)}, but must be {expected}."
        return
    must_be_int = type(raw) is float and setting.read in (whole, whole_or_list, size, depth)
    if must_be_int or is_mistyped(raw, value):
        stated.mistyped[setting.name] = f"{place} is written as {format_value(raw)}, not as {format_value(value)}."
    stated.places.setdefault(setting.name, {})[place] = [i - 1 for i in value] if place == AUX_LAYER_IDS else value


def _implied_masks(stated: StatedConfig) -> dict[str, Any]:
    """Masks that a file gives indirectly."""
    document, layers = stated.document, stated["num_hidden_layers"]
    implied: dict[str, Any] = {}
    if find(document, D + "use_swa") and SLIDING not in stated["layer_types"]:  # As vLLM reads it.
        implied = {"layer_types": [SLIDING] * layers, "is_causal": False}
    elif "layer_types" not in stated.values and stated["use_sliding_window"] and stated["sliding_window"]:
        first = stated.values.get("max_window_layers", FIRST_SLIDING_LAYER)
        implied = {"layer_types": [SLIDING if i >= first else FULL for i in range(layers)]}
    if document.get("model_type") == "muse_glimmer_assistant":  # Both servers key on this name.
        implied["is_causal"] = False
    return implied | {name: stated.values[name] for name in ("is_causal",) if name in stated.values}


def with_values(document: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with each field set everywhere that an engine looks. Any other name is a path, set as it is."""
    changed = deepcopy(document)
    if isinstance(values.get("layer_types"), list):
        values = {**values, "use_sliding_window": values.get("use_sliding_window", SLIDING in values["layer_types"])}
        if SLIDING not in values["layer_types"]:
            drop(changed, D + "use_swa")
    for name, value in values.items():
        if name == "rope_scaling":
            changed["rope_parameters"] = with_scaling(changed.get("rope_parameters"), value)
        elif name == "sample_from_anchor" and is_dspark(changed):
            if value != read_stated(changed)[name]:
                changed[name] = value is not False
        elif name in FIELDS:
            _write(changed, FIELDS[name], value)
        elif value is None:
            drop(changed, name)
        else:
            put(changed, name, value)
    if any(name.startswith(("rope_", "partial_rotary", "mrope")) for name in values):
        _sync_rope_keys(changed, "rope_scaling" in values)
    return changed


def _write(document: dict[str, Any], setting: Field, value: Any) -> None:
    for place in setting.places:
        if (setting.optional and value in (None, setting.absent)) or (value is None and setting.name not in NULLABLE):
            drop(document, place)
        elif place in setting.written_paths or has(document, place):
            put(document, place, [i + 1 for i in value] if place == AUX_LAYER_IDS and value else deepcopy(value))


def _sync_rope_keys(document: dict[str, Any], scaling_changed: bool) -> None:
    """transformers lets a `rope_scaling` object replace `rope_parameters` whole, so the two must say the same."""
    parameters = document.get("rope_parameters")
    scaling = scaling_of(parameters if scaling_changed else document.get("rope_scaling") or parameters)
    document["rope_parameters"] = parameters = with_scaling(parameters, scaling)
    if "mrope_section" not in parameters:
        parameters.pop("mrope_interleaved", None)
    if scaling:
        document["rope_scaling"] = deepcopy(parameters)
    elif document.get("rope_scaling") is not None:
        del document["rope_scaling"]


def recorded_origins(stated: StatedConfig) -> dict[str, Provenance]:
    """The origins recorded in a file, for the values that it still has. A value edited by hand has none."""
    recorded, found = stated.document.get(ORIGINS_KEY), {}
    for name, entry in recorded.items() if isinstance(recorded, dict) else ():
        with suppress(KeyError, TypeError, ValueError, AttributeError):
            if name in FIELDS and entry["value"] == stated[name]:
                alternatives = [value and FIELDS[name].read(value) for value in entry.get("alternatives", [])]
                found[name] = Provenance(Origin(entry["origin"]), str(entry["evidence"]), alternatives)
    return found


def serving_method(document: dict[str, Any]) -> str:
    """The servers' name for the method. With `dflash`, they would read a DSpark drafter's drafts one position off."""
    return "dspark" if is_dspark(document) else "dflash"
