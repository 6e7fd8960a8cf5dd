"""What a checkpoint is called. It has one label everywhere, which differs from that of any other checkpoint."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from dflash_core.checkpoint.sources.local import name_of
from dflash_core.pair.examples import EXAMPLE_NAMES
from dflash_core.store import library, uploads

ID_DIGITS = 6


def library_labels(locations: Iterable[str]) -> dict[str, str]:
    """Labels by location, for `locations` and for all that the library knows. No checkpoint is opened."""
    named = {entry.location: entry.name for entry in library.library()}
    known = dict.fromkeys([*named, *locations])
    return distinct_labels({location: named.get(location) or _own_name(location) for location in known})


def distinct_labels(names: Mapping[str, str]) -> dict[str, str]:
    """Labels from names by location. Equal names get as much of their location as is needed to tell them apart."""
    same_named = defaultdict(list)
    for location, name in names.items():
        same_named[name].append(location)
    found = dict(names)
    for name, locations in same_named.items():
        if len(locations) > 1:
            found |= {location: f"{name} ({part})" for location, part in _distinguishing_parts(name, locations)}
    return found


def _own_name(location: str) -> str:
    if location.startswith(uploads.SCHEME):
        return location.partition("/")[2] or f"Deleted upload {location.removeprefix(uploads.SCHEME)[:ID_DIGITS]}"
    return name_of(Path(location)) if location.startswith("/") else EXAMPLE_NAMES.get(location, location)


def _distinguishing_parts(name: str, locations: list[str]) -> Iterator[tuple[str, str]]:
    """For each location, the fewest folders above its name that no other location ends in."""
    above = {location: _above(location, name) for location in locations}
    endings = Counter(parts[start:] for parts in above.values() for start in range(len(parts)))
    for location, parts in above.items():
        if location.startswith(uploads.SCHEME):
            yield location, f"upload {location.removeprefix(uploads.SCHEME)[:ID_DIGITS]}"
            continue
        own = next((parts[start:] for start in reversed(range(len(parts))) if endings[parts[start:]] == 1), None)
        yield location, f"in {Path(*own)}" if own else location


def _above(location: str, name: str) -> tuple[str, ...]:
    """The parts of a location that its name does not show."""
    return Path(location.removesuffix(f"/{name}")).parts
