"""A drafter's config.json together with where each of its values came from."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from dflash_core.errors import InputError
from dflash_core.families.base.family import Family
from dflash_core.families.base.fields import ORIGINS_KEY, TARGET_KEY, Field
from dflash_core.families.base.layout import StatedConfig, recorded_origins
from dflash_core.families.base.spec import Spec
from dflash_core.families.registry import family_of_config, stated_config
from dflash_core.formatting import format_value
from dflash_core.origins import Origin, Provenance
from dflash_core.parsing.jsonfile import JsonFile, to_text


@dataclass(frozen=True)
class Config:
    document: dict[str, Any]
    """config.json in its family's own layout. It includes the origins, so they are kept wherever it is written."""
    origins: dict[str, Provenance]

    def __post_init__(self) -> None:
        recorded = {
            name: {"value": self[name], "origin": source.origin.value, "evidence": source.evidence}
            | ({"alternatives": source.alternatives} if source.alternatives else {})
            | ({"measured_on": source.measured_on} if source.measured_on else {})
            for name in self.stated.fields
            if (source := self.origins.get(name)) and source.origin is not Origin.FILE
        }
        object.__setattr__(self, "document", self.settings | ({ORIGINS_KEY: recorded} if recorded else {}))

    @property
    def settings(self) -> dict[str, Any]:
        """The document without its origins."""
        return {key: value for key, value in self.document.items() if key != ORIGINS_KEY}

    @cached_property
    def family(self) -> Family:
        return family_of_config(self.document)

    @cached_property
    def stated(self) -> StatedConfig:
        return self.family.read(self.settings)

    def __getitem__(self, name: str) -> Any:
        return self.stated[name]

    @property
    def text(self) -> str:
        return to_text(self.document)

    @property
    def guessed(self) -> list[str]:
        return [name for name, provenance in self.origins.items() if provenance.origin is Origin.GUESS]

    @property
    def spec(self) -> Spec:
        values = {each.name: self[each.name] for each in fields(self.family.spec_type)}
        frozen: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in values.items()}
        return self.family.spec_type(**frozen)

    def with_values(self, values: Mapping[str, Any], origins: Mapping[str, Provenance] | None = None) -> "Config":
        """Set fields by name, or any other key by its dotted path. They count as edited unless `origins` differs."""
        typed = dict(_typed(self.stated.fields, name, value) for name, value in values.items())
        edited = self._revised(self.family.layout.with_values(self.settings, typed))
        given = dict(origins or {})
        if "layer_types" in given and "use_sliding_window" not in given:
            given["use_sliding_window"] = replace(given["layer_types"], evidence="follows layer_types", alternatives=[])
        return Config(edited.document, edited.origins | given)

    def with_stated(self, values: Mapping[str, Any]) -> "Config":
        """As `with_values`, for values that the user named one by one. Repeating a guess or a tie confirms it."""
        names = {_typed(self.stated.fields, name, value)[0] for name, value in values.items()}
        edited = self.with_values(values)
        unsure = [name for name, source in edited.origins.items() if name in names and source.origin.is_unsure]
        confirmed = dict.fromkeys(unsure, Provenance(Origin.EDITED, "confirmed"))
        return Config(edited.document, edited.origins | confirmed)

    def for_target(self, fingerprint: dict[str, Any] | None) -> "Config":
        """With the result of `fingerprint_of`, which the review checks against any later target."""
        return Config(self.settings | {TARGET_KEY: fingerprint}, self.origins) if fingerprint else self

    def with_document(self, document: dict[str, Any]) -> "Config":
        """Take a whole edited file. Where only one spelling of a field was changed, the others follow it."""
        stated, followed = stated_config(document), {}
        for name, places in stated.places.items():
            before = self.stated.places.get(name, {})
            changed = [value for place, value in places.items() if before.get(place) != value]
            if name != "rope_scaling" and len(changed) == 1 and len(places) > 1 and places.keys() == before.keys():
                followed[name] = changed[0]
        return self._revised(stated.layout.with_values(stated.document, followed))

    def _revised(self, document: dict[str, Any]) -> "Config":
        after = family_of_config(document).layout.read(document)
        changed = [name for name in after.fields if after[name] != self[name]]
        edits = {name: Provenance(Origin.EDITED, f"was {format_value(self[name])}") for name in changed}
        recorded = {name: source for name, source in recorded_origins(after).items() if name in changed}
        return Config(document, self.origins | edits | recorded)


def config_of_file(file: JsonFile) -> Config:
    """A file's config exactly as it is written, including its faults."""
    stated = stated_config(file.content)
    origin = Provenance(Origin.FILE, f"stated in {file.name}")
    return Config(
        stated.document, {name: origin for name in stated.fields if name in stated.values} | recorded_origins(stated)
    )


def config_of_document(document: dict[str, Any] | None) -> Config:
    """The config that a job's request holds."""
    return config_of_file(JsonFile("config.json", document or {}))


def _typed(known: dict[str, Field], key: str, value: Any) -> tuple[str, Any]:
    setting = next((s for s in known.values() if key in (s.name, *s.written_paths, f"dflash_config.{s.name}")), None)
    if setting is None:
        return key, value
    try:
        return setting.name, None if value is None else setting.read(value)
    except ValueError as expected:
        raise InputError(f"{key} cannot be {format_value(value)}: it must be {expected}.") from None
