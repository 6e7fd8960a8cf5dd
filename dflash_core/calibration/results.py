"""A stored calibration, read back while it runs or after."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from dflash_core.calibration.request import CalibrationRequest
from dflash_core.calibration.settings_found import SEARCHED_FIELDS, protected_fields
from dflash_core.calibration.verdict import Calibration, CalibrationFacts, CalibrationProgress
from dflash_core.checkpoint.digest import present_digest
from dflash_core.checkpoint.stamps import is_unwritten_since
from dflash_core.config.config import Config, config_of_document
from dflash_core.errors import LensError
from dflash_core.families.base.measured import measured_on
from dflash_core.origins import Origin, Provenance
from dflash_core.pair.pair import Pair, open_model
from dflash_core.store.run_record import Run
from dflash_core.store.runs import load_request, runs_of

CALIBRATION_KIND = "calibration"


@dataclass(frozen=True)
class CalibrationRun:
    run: Run

    @cached_property
    def request(self) -> CalibrationRequest:
        return CalibrationRequest.model_validate_json(load_request(self.run.id))

    @cached_property
    def found(self) -> Calibration | None:
        """The result, or None until the run has finished."""
        return CalibrationFacts.model_validate_json(self.run.facts_json).calibration

    @cached_property
    def identified(self) -> Calibration | None:
        """`found`, with the pair that it ran.

        Before data format 4, only the target's digest was recorded. The drafter's is known if it was not written since.
        """
        found, run = self.found, self.run
        if found is None or found.measured_on or not run.facts.target_sha256:
            return found
        with suppress(LensError):
            drafter = open_model(run.drafter or "")
            if is_unwritten_since(drafter, run.created) and (digest := present_digest(drafter)):
                record = measured_on(digest, run.facts.target_sha256, found.target_fingerprint)
                return found.model_copy(update={"measured_on": record})
        return found

    @property
    def starting_config(self) -> Config:
        """A run from the first release has no origins in its config, but its request names the stated fields."""
        config, guess = config_of_document(self.request.contenders[0].config), Provenance(Origin.GUESS, "not stated")
        unstated = [name for name in protected_fields(config) if name not in self.request.stated]
        return Config(config.document, config.origins | {name: guess for name in unstated if name in SEARCHED_FIELDS})

    @property
    def heatmap(self) -> dict[int, list[float]]:
        return CalibrationProgress.model_validate_json(self.run.progress_json).heatmap


def with_measured_pair(config: Config, pair: Pair) -> Config:
    """For a config that was saved before data format 4: what its stored calibration says that it was measured on."""
    unrecorded = {
        n: each for n, each in config.origins.items() if each.origin.is_from_calibration and not each.measured_on
    }
    origins = dict(config.origins)
    for run in runs_of(CALIBRATION_KIND, pair.target.checkpoint.location) if unrecorded else ():
        stored = CalibrationRun(run)
        if run.drafter == pair.drafter.checkpoint.location and (found := stored.identified) and found.results:
            theirs = found.applied_to(stored.starting_config).origins
            origins |= {
                n: theirs[n] for n, own in unrecorded.items() if n in theirs and theirs[n].evidence == own.evidence
            }
    return Config(config.document, origins)
