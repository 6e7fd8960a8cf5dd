"""What can be said of a stored run of any kind."""

import json
from collections.abc import Iterable
from typing import Any

from dflash_core.describe.labels import library_labels
from dflash_core.pair.content import Opener, Presence, presence
from dflash_core.pair.pair import open_model
from dflash_core.runs.request import BaseRequest
from dflash_core.store import runs
from dflash_core.store.run_record import Run


def labels(locations: Iterable[str] = ()) -> dict[str, str]:
    """Labels by location, for `locations` and for all that the library or a run knows."""
    return library_labels([*runs.run_locations(), *locations])


def changes_since(run: Run, opened: Opener = open_model) -> list[str]:
    """A sentence for each checkpoint that is no longer at its path. Uploads never change, and the Hub is not asked."""
    return [
        f"{location} {found}. The figures of {run.title} are for the weights that were there when it ran."
        for location, digest in _weights_of(run).items()
        if location.startswith("/") and (found := presence(location, digest, opened)) is not Presence.SAME
    ]


def _weights_of(run: Run) -> dict[str, str]:
    """Before data format 4, a run recorded its target's digest, and its first drafter's, wherever that was."""
    facts, is_ranking = run.facts, "ranked_configs" in json.loads(run.facts_json)
    recorded = ((run.target, facts.target_sha256), (run.drafter, None if is_ranking else facts.drafter_sha256))
    return facts.weights or {location: digest for location, digest in recorded if location and digest}


def about_run(run: Run, request: BaseRequest | None) -> dict[str, Any]:
    """The keys that every kind of run has. With its `request`, also what is needed to repeat it."""
    about = {"run": run.id, "kind": run.kind, "name": run.name, "status": run.status, "error": run.error}
    if request is None:
        return about
    return about | {
        "created": run.created,
        "facts": json.loads(run.facts_json),
        "request": request.model_dump(mode="json"),
    }
