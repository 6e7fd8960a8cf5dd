"""Finding a stored run that answers a request already: the same weights, config, prompts and settings."""

from typing import Any

from dflash_core.checkpoint.digest import fingerprint_with_settings, known_checkpoint_digest
from dflash_core.jobs.kind import JobKind
from dflash_core.pair.pair import Pair
from dflash_core.runs.request import JobRequest
from dflash_core.store import runs
from dflash_core.store.run_record import Run, Status

_NO_PART_OF_A_RESULT: dict[str, Any] = {
    "target": True,
    "gpus": True,
    "skip_memory_check": True,
    "contenders": {"__all__": {"drafter", "name"}},
}


def earlier_run(kind: JobKind[Any, Any], request: JobRequest, pair: Pair) -> Run | None:
    """The latest that finished. Stored hidden states may have been replaced unseen, so those are never reused."""
    drafter, target = (known_checkpoint_digest(each.checkpoint) for each in (pair.drafter, pair.target))
    if not (drafter and target) or request.trace_folder:
        return None
    content, asked = fingerprint_with_settings(pair.target.checkpoint, target), _settings(request)
    for run in runs.recent_runs():
        is_same_pair = (run.facts.weights.get(run.drafter or ""), run.facts.target_content) == (drafter, content)
        is_candidate = is_same_pair and run.kind == kind.name and run.status is Status.FINISHED
        if is_candidate and _settings(type(request).model_validate_json(runs.load_request(run.id))) == asked:
            return run
    return None


def _settings(request: JobRequest) -> dict[str, Any]:
    return request.model_dump(mode="json", exclude=_NO_PART_OF_A_RESULT)
