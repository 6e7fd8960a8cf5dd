"""What a checkpoint is called. It has one label everywhere, which differs from that of any other checkpoint."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from dflash_core.checkpoint.sources.local import name_of
from dflash_core.pair.examples import EXAMPLE_NAMES
from dflash_core.store import library, runs, uploads

ID_DIGITS = 6


def labels(locations: Iterable[str] = ()) -> dict[str, str]:
    """Labels by location, for `locations` and for all that the library or a run knows. No checkpoint is opened."""
    named = {entry.location: entry.name for entry in library.library()}
    known = dict.fromkeys([*named, *runs.run_locations(), *locations])
    return distinct_labels({location: named.get(location) or _own_name(location) for location in known})


def distinct_labels(names: Mapping[str, str]) -> dict[str, str]:
    """Labels from names by location. Equal names get as much of their location as is needed to tell them apart."""
    same_named = defaultdict(list)
    for location, name in names.items():
        same_named[name].append(location)
    return {
        location: name
        if len(same_named[name]) == 1
        else f"{name} ({_distinguishing_part(location, name, same_named[name])})"
        for location, name in names.items()
    }


def _own_name(location: str) -> str:
    if location.startswith(uploads.SCHEME):
        return location.partition("/")[2] or f"Deleted upload {location.removeprefix(uploads.SCHEME)[:ID_DIGITS]}"
    return name_of(Path(location)) if location.startswith("/") else EXAMPLE_NAMES.get(location, location)


def _distinguishing_part(location: str, name: str, same_named: list[str]) -> str:
    if location.startswith(uploads.SCHEME):
        return f"upload {location.removeprefix(uploads.SCHEME)[:ID_DIGITS]}"
    others = [_above(other, name) for other in same_named if other != location]
    own = _above(location, name)
    for count in range(1, len(own) + 1):
        if all(other[-count:] != own[-count:] for other in others):
            return f"in {Path(*own[-count:])}"
    return location


def _above(location: str, name: str) -> tuple[str, ...]:
    """The parts of a location that its name does not show."""
    return Path(location.removesuffix(f"/{name}")).parts
