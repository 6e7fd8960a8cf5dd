"""What calibration found holds only for the weights and the target that it ran. For any others it is a guess."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.errors import LensError
from dflash_core.origins import Origin, Provenance
from dflash_core.target.fingerprint import fingerprint_of
from dflash_core.target.target import Target

WEIGHTS, TARGET, TARGET_SAMPLES = "weights", "target", "target_samples"
"""The keys of `Provenance.measured_on`."""
DIGITS = 16
ON_ANOTHER_TARGET = "on another target"


def measured_on(drafter_sha256: str, target_sha256: str, fingerprint: Mapping[str, object] | None) -> dict[str, str]:
    """`fingerprint` is the target's, from `fingerprint_of`. It stands in where the target is too large to hash."""
    samples = {TARGET_SAMPLES: _hash_of_samples(fingerprint)} if fingerprint else {}
    return {WEIGHTS: drafter_sha256[:DIGITS], TARGET: target_sha256[:DIGITS]} | samples


def _hash_of_samples(fingerprint: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(fingerprint["samples"], sort_keys=True).encode()).hexdigest()[:DIGITS]


def why_not_these(record: Mapping[str, str] | None, drafter: Checkpoint, target: Target | None) -> str | None:
    """Why a calibration with this `measured_on` is not about this pair, as the end of "It ran …". None if it is.

    Without a target, only the drafter is checked.
    """
    if not record:
        return "on weights that were not recorded"
    if (own := _digest(drafter)) != record.get(WEIGHTS):
        return "on other weights" if own else "on weights that are not here to compare"
    if target is None:
        return None
    if theirs := _digest(target.checkpoint):
        return None if theirs == record.get(TARGET) else ON_ANOTHER_TARGET
    if (fingerprint := fingerprint_of(target)) and TARGET_SAMPLES in record:
        return None if _hash_of_samples(fingerprint) == record[TARGET_SAMPLES] else ON_ANOTHER_TARGET
    return "on a target that is not here to compare"


def _digest(checkpoint: Checkpoint) -> str:
    from dflash_core.checkpoint.digest import present_digest  # Most configs need no store, and `config` must be fast.

    with suppress(LensError):
        return (present_digest(checkpoint) or "")[:DIGITS]
    return ""


def holding_origins(
    origins: Mapping[str, Provenance], drafter: Checkpoint, target: Target | None
) -> dict[str, Provenance]:
    """The same origins, except that what calibration found for another pair is a guess again."""

    @cache
    def fault(record: tuple[tuple[str, str], ...]) -> str | None:
        return why_not_these(dict(record), drafter, target)

    holding = dict(origins)
    for name, source in origins.items():
        if source.origin.is_from_calibration and (why := fault(tuple((source.measured_on or {}).items()))):
            holding[name] = Provenance(Origin.GUESS, f"calibrated {why}: {source.evidence}", source.alternatives)
    return holding


def is_of_another_target(source: Provenance) -> bool:
    """True for what `holding_origins` made a guess only because the target is another. The weights are the same."""
    return source.evidence.startswith(f"calibrated {ON_ANOTHER_TARGET}")
