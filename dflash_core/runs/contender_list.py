"""From what a user chose to a request's list of contenders."""

from collections.abc import Iterable

from dflash_core.config.config import Config
from dflash_core.families.kind import Kind, kind_of
from dflash_core.pair.pair import ConfiguredPair, open_as_drafter
from dflash_core.runs.contender import open_borrowing
from dflash_core.runs.request import ContenderRequest, Method
from dflash_core.runs.stored import labels
from dflash_core.target.target import Target


def contender_list(target: Target, chosen: Iterable[ConfiguredPair | Method | str]) -> list[ContenderRequest]:
    """Each is a drafter under a config, a method, or a drafter's location. One that comes twice is listed once.

    A drafter at a location runs under its own config. A bare one borrows that of the first drafter.
    """
    found: dict[str, ContenderRequest] = {}
    first: Config | None = None
    for each in chosen:
        if isinstance(each, Method):
            found.setdefault(each, ContenderRequest(method=each))
            continue
        files = open_as_drafter(each) if isinstance(each, str) else each.pair.drafter.checkpoint
        if kind_of(files) is Kind.MTP:
            found.setdefault(files.location, ContenderRequest(method=Method.MTP, drafter=files.location))
            continue
        _, config = open_borrowing(files, target, first) if isinstance(each, str) else each
        first, method = first or config, Method(config.family.method)
        found.setdefault(
            files.location, ContenderRequest(method=method, drafter=files.location, config=config.document)
        )
    locations = [each.drafter for each in found.values() if each.drafter]
    has_namesake = any(each.drafter and each.method in found for each in found.values())
    names = labels(locations) if len(locations) > 1 or has_namesake else {}
    return [each.model_copy(update={"name": names.get(each.drafter or "", "")}) for each in found.values()]
