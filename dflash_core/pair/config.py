"""A drafter's config.json together with where each of its values came from."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import cached_property
from typing import Any

from dflash_core.checkpoint.jsonfile import JsonFile, to_text
from dflash_core.errors import InputError
from dflash_core.pair.fields import FIELDS
from dflash_core.pair.layout import Stated, read_stated, with_values
from dflash_core.pair.spec import DrafterSpec
from dflash_core.pair.speculators import as_authors_layout
from dflash_core.units import shown


class Origin(StrEnum):
    """In the order of how much they want a second look."""

    GUESS = "guess"
    EDITED = "edited"
    MEASURED = "measured"
    FILE = "file"
    TARGET = "target"
    WEIGHTS = "weights"


@dataclass(frozen=True)
class Provenance:
    origin: Origin
    evidence: str


@dataclass(frozen=True)
class Config:
    document: dict[str, Any]
    """config.json, in the authors' layout."""
    origins: dict[str, Provenance]

    @cached_property
    def stated(self) -> Stated:
        return read_stated(self.document)

    def __getitem__(self, name: str) -> Any:
        return self.stated[name]

    @property
    def text(self) -> str:
        return to_text(self.document)

    @property
    def guessed(self) -> list[str]:
        return [name for name, provenance in self.origins.items() if provenance.origin is Origin.GUESS]

    @property
    def spec(self) -> DrafterSpec:
        values = {field.name: self[field.name] for field in fields(DrafterSpec)}
        frozen: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in values.items()}
        return DrafterSpec(**frozen)

    def with_values(self, values: Mapping[str, Any], origins: Mapping[str, Provenance] | None = None) -> "Config":
        """Set fields by name, or any other key by its dotted path. They count as edited unless `origins` differs."""
        typed = dict(_typed(name, value) for name, value in values.items())
        edited = self._revised(with_values(self.document, typed))
        return Config(edited.document, edited.origins | dict(origins or {}))

    def with_document(self, document: dict[str, Any]) -> "Config":
        """Take a whole edited file. Where only one spelling of a field was changed, the others follow it."""
        document = as_authors_layout(document)
        followed = {}
        for name, places in read_stated(document).places.items():
            before = self.stated.places.get(name, {})
            changed = [value for place, value in places.items() if before.get(place) != value]
            if name != "rope_scaling" and len(changed) == 1 and len(places) > 1 and places.keys() == before.keys():
                followed[name] = changed[0]
        return self._revised(with_values(document, followed))

    def _revised(self, document: dict[str, Any]) -> "Config":
        after = read_stated(document)
        changed = [name for name in FIELDS if after[name] != self[name]]
        return Config(document, self.origins | {n: Provenance(Origin.EDITED, f"was {shown(self[n])}") for n in changed})


def config_of_file(file: JsonFile) -> Config:
    """A file as it stands, faults and all."""
    stated = read_stated(as_authors_layout(file.content))
    origin = Provenance(Origin.FILE, f"stated in {file.name}")
    return Config(stated.document, {name: origin for name in FIELDS if name in stated.values})


def _typed(key: str, value: Any) -> tuple[str, Any]:
    setting = next((s for s in FIELDS.values() if key in (s.name, *s.homes, f"dflash_config.{s.name}")), None)
    if setting is None:
        return key, value
    try:
        return setting.name, None if value is None else setting.read(value)
    except ValueError as expected:
        raise InputError(f"{key} cannot be {shown(value)}: it must be {expected}.") from None
