"""A family's config layout: what a file states, and how to change it so that every engine sees the change."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from dflash_core.families.base.fields import AUX_LAYER_IDS, NULLABLE, ORIGINS_KEY, Field
from dflash_core.families.base.spec import USUAL_DRAFTS
from dflash_core.formatting import format_value
from dflash_core.origins import Origin, Provenance
from dflash_core.parsing.dotted import drop, find, has, put
from dflash_core.parsing.values import depth, is_mistyped, size, whole, whole_or_list
from dflash_core.target.layer_types import FULL
from dflash_core.target.rope import scaling_of, with_scaling


@dataclass(frozen=True)
class StatedConfig:
    """A config file, read once into typed values."""

    document: dict[str, Any]
    layout: "Layout"
    places: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each field, its value at every path that gives one, in order of precedence."""
    values: dict[str, Any] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    mistyped: dict[str, str] = field(default_factory=dict)
    nulls: dict[str, str] = field(default_factory=dict)
    """For each field that must not be null, the place where an engine finds it so."""

    def __getitem__(self, name: str) -> Any:
        """The stated value, or what engines assume without one. None for a field of another family."""
        if name == "layer_types" and name not in self.values:
            return [FULL] * int(self["num_hidden_layers"])
        return self.values.get(name, self.fields[name].absent if name in self.fields else None)

    @property
    def fields(self) -> dict[str, Field]:
        return self.layout.fields

    @property
    def drafts(self) -> int:
        """Drafts a step. In a block with sample_from_anchor, the anchor's position gives one too."""
        if "block_size" not in self.fields:
            return USUAL_DRAFTS
        return int(self["block_size"]) - (not self["sample_from_anchor"])


class Layout:
    """Where a family's config.json keeps each field."""

    fields: dict[str, Field]
    sections: tuple[str, ...] = ()
    """The family's own keys that hold objects."""
    nullable: tuple[str, ...] = NULLABLE
    meaningful_absence: tuple[str, ...] = ("rope_scaling", "partial_rotary_factor")
    """In a complete config, leaving one of these out is itself a statement."""

    def implied(self, stated: StatedConfig) -> dict[str, Any]:
        """Values that a file gives indirectly."""
        return {}

    def read(self, document: dict[str, Any]) -> StatedConfig:
        stated = StatedConfig(document, self)
        for setting in self.fields.values():
            may_be_null = setting.name in self.nullable
            for place in setting.places:
                if (raw := find(document, place)) is not None:
                    _read_place(stated, setting, place, raw)
                elif has(document, place) and not may_be_null and not _is_shadowed(stated, setting, place):
                    stated.nulls.setdefault(setting.name, place)
        stated.values.update({name: next(iter(places.values())) for name, places in stated.places.items()})
        _read_scaling(stated)
        for name in (*self.sections, "rope_parameters"):
            if not isinstance(document.get(name), dict | None):
                stated.unreadable[name] = f"{name} is {format_value(document[name])}, but must be an object, {{...}}."
        stated.values.update(self.implied(stated))
        return stated

    def with_values(self, document: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
        """A copy with each field set everywhere that an engine looks. Any other name is a path, set as it is."""
        changed = deepcopy(document)
        for name, value in values.items():
            if name == "rope_scaling":
                changed["rope_parameters"] = with_scaling(changed.get("rope_parameters"), value)
            elif name in self.fields:
                _write(changed, self.fields[name], value, name in self.nullable)
            elif value is None:
                drop(changed, name)
            else:
                put(changed, name, value)
        if any(name.startswith(("rope_", "partial_rotary", "mrope")) for name in values):
            self.complete_rope(changed, "rope_scaling" in values)
        return changed

    def complete_rope(self, document: dict[str, Any], scaling_changed: bool) -> None:
        """Called after a change to RoPE."""
        _sync_rope_keys(document, scaling_changed)


def _read_scaling(stated: StatedConfig) -> None:
    stated.values.pop("rope_scaling", None)
    rope = stated.document.get("rope_scaling") or stated.document.get("rope_parameters") or {}
    if scaling := scaling_of(rope):
        stated.values["rope_scaling"] = scaling
        for key, value in scaling.items():
            if key != "rope_type" and rope[key] != value:
                stated.mistyped["rope_scaling"] = (
                    f"RoPE's {key} is written as {format_value(rope[key])}, not as a number."
                )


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


def _write(document: dict[str, Any], setting: Field, value: Any, may_be_null: bool) -> None:
    for place in setting.places:
        if (setting.optional and value in (None, setting.absent)) or (value is None and not may_be_null):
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
    stated = found if isinstance(found := document.get("rope_scaling"), dict) else {}
    if scaling:
        older_name = {"type": scaling["rope_type"]} if "type" in stated else {}
        document["rope_scaling"] = older_name | deepcopy(parameters)
    elif found is not None and not ("mrope_section" in stated and scaling_of(stated) is None):
        del document["rope_scaling"]


def recorded_origins(stated: StatedConfig) -> dict[str, Provenance]:
    """The origins recorded in a file, for the values that it still has. A value edited by hand has none."""
    recorded, found = stated.document.get(ORIGINS_KEY), {}
    for name, entry in recorded.items() if isinstance(recorded, dict) else ():
        with suppress(KeyError, TypeError, ValueError, AttributeError):
            if name in stated.fields and entry["value"] == stated[name]:
                alternatives = [value and stated.fields[name].read(value) for value in entry.get("alternatives", [])]
                on = entry.get("measured_on")
                on = {key: str(value) for key, value in on.items()} if isinstance(on, dict) else None
                found[name] = Provenance(Origin(entry["origin"]), str(entry["evidence"]), alternatives, on)
    return found
