"""Judging one checkpoint: is it whole, are its values sound, and what is its score? Nothing is scored twice."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.sources.local import open_path
from dflash_core.checkpoint.stamps import Stamps, first_change, require_unchanged, weight_stamps
from dflash_core.config.config import Config
from dflash_core.engines.registry import REPLAY
from dflash_core.errors import InputError, LensError
from dflash_core.families.kind import kind_of_config
from dflash_core.families.reading import own_config, read_drafter
from dflash_core.finding import Severity, errors
from dflash_core.jobs.devices import claim_devices, device_holds
from dflash_core.jobs.drafters import open_other_drafter
from dflash_core.jobs.fit import tracing_demand_of
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.limits import require_block_size
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import ConfiguredPair, Pair, open_model
from dflash_core.parsing.foreign import CONVERSION
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.review.review import review_config
from dflash_core.review.runnable import require_modelled, require_no_errors, require_weights
from dflash_core.target.target import Target
from dflash_core.weights.report import read_values
from dflash_core.workload.contender import Contender
from dflash_core.workload.records import METHOD_LABELS
from dflash_core.workload.request import TrainingRequest
from dflash_core.workload.training import Score, StepRow, StepStatus, TrainingFacts

if TYPE_CHECKING:
    from dflash_core.calibrate.checkpoint_scorer import CheckpointScorer


def short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


class _PassedOverError(Exception):
    def __init__(self, status: StepStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def open_reference(request: TrainingRequest, target: Target) -> Contender | None:
    if method := request.reference_method:
        return Contender(method, target)
    return Contender.of(*open_other_drafter(open_model(request.reference), target, None)) if request.reference else None


@contextmanager
def _as_status(status: StepStatus) -> Iterator[None]:
    """What fails in here is one checkpoint's fault, and does not end the job."""
    try:
        yield
    except (LensError, OSError) as error:
        raise _PassedOverError(StepStatus.UNSUPPORTED if CONVERSION in str(error) else status, str(error)) from None


class Judge:
    def __init__(self, request: TrainingRequest, target: Target, reporter: StoreReporter) -> None:
        self.request, self.target, self.reporter = request, target, reporter
        self.devices = device_holds([], request.gpus, request.keeps_off_gpus)
        self.reference = open_reference(request, target)
        self.drafts = request.drafts
        self.scores: dict[str, Score] = {}
        self.warnings: dict[str, list[str]] = {}
        """Both by the key of the score."""
        self.last_config: Config | None = None
        self.neighbours: list[str] = []
        """The run's checkpoints, from which a bare one may borrow a config."""
        self.scorer: CheckpointScorer | None = None

    def judged(self, row: StepRow, progress: Progress) -> StepRow:
        stamps: Stamps = {}
        try:
            with _as_status(StepStatus.INCOMPLETE):
                require_weights(checkpoint := open_model(row.location))
                stamps, digest = weight_stamps([checkpoint]), checkpoint_digest(checkpoint, progress)
            contender = self._contender(checkpoint)
            self.drafts = self.drafts or max(1, contender.usual_drafts)
            key = short_hash(digest, contender.spec, self.drafts)
            warnings = self.warnings[key] if key in self.warnings else self._value_warnings(checkpoint, progress)
            score = self.scores.get(key) or self._score(contender, key, progress)
            with _as_status(StepStatus.INCOMPLETE):
                require_unchanged(stamps)
        except _PassedOverError as passed:
            change = first_change(stamps)  # That explains whatever else went wrong.
            status = StepStatus.INCOMPLETE if change else passed.status
            return row.model_copy(update={"status": status, "reason": change or str(passed)})
        self.scores[key], self.warnings[key] = score, warnings
        return row.model_copy(
            update={"status": StepStatus.SCORED, "digest": digest, "score": score, "warnings": warnings}
        )

    def score_reference(self, progress: Progress) -> None:
        """After the first checkpoint, whose draft length it takes."""
        if (reference := self.reference) is None:
            return
        self.reference, files = None, reference.drafter and reference.drafter.pair.drafter.checkpoint
        key = short_hash(files and checkpoint_digest(files, progress), reference.spec, self.drafts)
        try:
            score = self.scores.get(key) or self._score(reference, key, progress)
        except _PassedOverError as passed:
            self.reporter.note(f"The reference could not be scored. {passed}")
        else:
            name = files.name if files else METHOD_LABELS[reference.method]
            self.reporter.add_facts(TrainingFacts(reference_name=name, reference=score))

    def _contender(self, checkpoint: Checkpoint) -> Contender:
        with _as_status(StepStatus.BROKEN):
            pair, config = drafter = self._configured(checkpoint)
        with _as_status(StepStatus.UNSUPPORTED):
            require_modelled(pair, config)
        with _as_status(StepStatus.BROKEN):
            findings = review_config(pair, config)
            require_block_size(config["block_size"] or 0)
            require_no_errors(findings, pair)
        if self.request.config or not pair.drafter.config:  # The command that exports the best one needs it.
            (self.reporter.folder / "config.json").write_text(config.text)
        if pair.drafter.config:
            self.last_config = config
        if "target_layer_ids" in config.guessed:
            self.reporter.note(
                "Checkpoints run on guessed settings, so every figure may be too low. Give their config."
            )
        elif not pair.drafter.config:
            self.reporter.note("A checkpoint without a config runs under the trainer's, or under another one's.")
        for finding in findings:
            if finding.field == "target" and finding.severity is Severity.WARNING:
                self.reporter.note(finding.message)
        return Contender.of(*drafter)

    def _configured(self, checkpoint: Checkpoint) -> ConfiguredPair:
        """Under the request's config, else its own, else another checkpoint's or the trainer's, else guesses."""
        if self.request.config is not None:
            return self._under(checkpoint, JsonFile("config.json", self.request.config))
        is_settled = self.last_config or own_config(checkpoint)
        return open_other_drafter(checkpoint, self.target, self.last_config if is_settled else self._nearby(checkpoint))

    def _nearby(self, checkpoint: Checkpoint) -> Config | None:
        for folder in (*self.request.sources, *self.neighbours):
            with suppress(InputError):
                file = open_path(path).config if (path := Path(folder, "config.json")).is_file() else None
                if file and kind_of_config(file.content).has_config:
                    return self._under(checkpoint, file).config
        return None

    def _under(self, checkpoint: Checkpoint, file: JsonFile) -> ConfiguredPair:
        pair = Pair(read_drafter(checkpoint, file), self.target)
        return ConfiguredPair(pair, generate_config(pair))

    def _value_warnings(self, checkpoint: Checkpoint, progress: Progress) -> list[str]:
        with _as_status(StepStatus.BROKEN):
            findings = read_values(checkpoint, progress, vocab_size=self.target.vocab_size).findings
        if faults := errors(findings):
            raise _PassedOverError(StepStatus.BROKEN, " ".join(each.message for each in faults))
        return [each.message for each in findings if each.severity is Severity.WARNING]

    def _score(self, contender: Contender, key: str, progress: Progress) -> Score:
        with self.reporter.holding(self.devices), REPLAY.suggesting_alternatives():
            self.scorer = self.scorer or self._start_scorer(contender)
            self.scorer.prepare({*contender.taps, *(self.reference.taps if self.reference else ())})
            progress("Scoring", None)
            with _as_status(StepStatus.BROKEN):
                return self.scorer.score(contender, self.drafts or 1).model_copy(update={"key": key})

    def _start_scorer(self, first: Contender) -> "CheckpointScorer":
        planned, _ = claim_devices(tracing_demand_of([first], self.request, REPLAY), self.reporter)
        from dflash_core.calibrate.checkpoint_scorer import CheckpointScorer  # Loads torch, once it has its devices.

        return CheckpointScorer(self.target, planned, self.reporter)
