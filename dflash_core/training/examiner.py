"""Examining one checkpoint: is it whole, are its values sound, and what is its score? Nothing is scored twice."""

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
from dflash_core.errors import InputError, LensError, PickleError
from dflash_core.families.base.spec import Spec
from dflash_core.families.kind import Kind, kind_of, kind_of_config
from dflash_core.families.mtp.head import Head
from dflash_core.families.mtp.rules import review_head
from dflash_core.families.reading import own_config, read_drafter
from dflash_core.finding import Severity, errors, said
from dflash_core.jobs.claim import claim_devices
from dflash_core.jobs.devices import device_holds
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.jobs.tracing import tracing_demand
from dflash_core.limits import require_block_size
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import ConfiguredPair, Pair, open_model
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.review.review import review_config
from dflash_core.review.runnable import require_modelled, require_no_errors, require_weights
from dflash_core.runs.contender import Contender, open_borrowing, open_contenders
from dflash_core.runs.request import Method
from dflash_core.target.target import Target
from dflash_core.training.records import Score, StepRow, StepStatus, TrainingFacts, TrainingRequest, score_key
from dflash_core.weights.report import read_values

if TYPE_CHECKING:
    from dflash_core.training.scorer import CheckpointScorer


class _PassedOverError(Exception):
    def __init__(self, status: StepStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@contextmanager
def _as_status(status: StepStatus) -> Iterator[None]:
    """What fails in here is one checkpoint's fault, and does not end the job."""
    try:
        yield
    except (LensError, OSError) as error:
        raise _PassedOverError(
            StepStatus.UNSUPPORTED if isinstance(error, PickleError) else status, str(error)
        ) from None


class Examiner:
    def __init__(self, request: TrainingRequest, target: Target, reporter: StoreReporter) -> None:
        self.request, self.target, self.reporter = request, target, reporter
        self.devices = device_holds([], request.gpus, request.is_cpu_only)
        self.reference = next(iter(open_contenders(request)), None)
        self.drafts = request.drafts
        self.scores: dict[str, Score] = {}
        self.warnings: dict[str, list[str]] = {}
        """Both by the key of the score."""
        self.last_config: Config | None = None
        self.neighbours: list[str] = []
        """The run's checkpoints, from which a bare one may borrow a config."""
        self.scorer: CheckpointScorer | None = None

    def examined(self, row: StepRow, progress: Progress) -> StepRow:
        stamps: Stamps = {}
        try:
            with _as_status(StepStatus.INCOMPLETE):
                require_weights(checkpoint := open_model(row.location))
                stamps, digest = weight_stamps([checkpoint]), checkpoint_digest(checkpoint, progress)
            row = row.changed(digest=digest, has_own_config=own_config(checkpoint) is not None)
            contender = self._contender(checkpoint)
            self.drafts = self.drafts or max(1, contender.usual_drafts)
            key = score_key(digest, contender.spec, self.drafts)
            warnings = self.warnings[key] if key in self.warnings else self._value_warnings(checkpoint, progress)
            score = self.scores.get(key) or self._score(contender, key, progress)
            with _as_status(StepStatus.INCOMPLETE):
                require_unchanged(stamps)
        except _PassedOverError as passed:
            change = first_change(stamps)  # That explains whatever else went wrong.
            status = StepStatus.INCOMPLETE if change else passed.status
            return row.changed(status=status, reason=change or str(passed))
        self.scores[key], self.warnings[key] = score, warnings
        return row.changed(status=StepStatus.SCORED, score=score, warnings=warnings)

    def first_settings(self) -> tuple[Spec | None, int] | None:
        """The spec and the draft length that the first usable checkpoint will be scored with."""
        for location in self.neighbours:
            with suppress(LensError):
                first = Contender.of(*self.as_scored(open_model(location)))
                return first.spec, self.drafts or max(1, first.usual_drafts)
        return None

    def score_reference(self, progress: Progress) -> None:
        """Score the reference. Call this after the first checkpoint, whose draft length it takes."""
        if (reference := self.reference) is None:
            return
        self.reference, files = None, reference.files
        key = score_key(checkpoint_digest(files, progress) if files else None, reference.spec, self.drafts)
        try:
            score = self.scores.get(key) or self._score(reference, key, progress)
        except _PassedOverError as passed:
            self.reporter.note(f"The reference could not be scored. {passed}")
        else:
            name = files.name if files else reference.method.label
            self.reporter.add_facts(TrainingFacts(reference_name=name, reference=score))

    def _contender(self, checkpoint: Checkpoint) -> Contender:
        if kind_of(checkpoint) is Kind.MTP:
            return self._head(checkpoint)
        with _as_status(StepStatus.BROKEN):
            pair, config = drafter = self.configured(checkpoint)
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
                "Checkpoints run on guessed settings, so every figure may be too low. Give one config for all."
            )
        elif pair.drafter.recorded:
            self.reporter.note(
                f"Checkpoints run under the settings that the trainer recorded in {pair.drafter.recorded.name}."
            )
        elif not pair.drafter.config:
            self.reporter.note("A checkpoint without a config runs under the trainer's, or under another one's.")
        for finding in findings:
            if finding.field == "target" and finding.severity is Severity.WARNING:
                self.reporter.note(finding.message)
        return Contender.of(*drafter)

    def _head(self, checkpoint: Checkpoint) -> Contender:
        contender = Contender(Method.MTP, self.target, head_files=checkpoint)
        if faults := errors(review_head(Head(checkpoint, self.target))):
            raise _PassedOverError(StepStatus.BROKEN, said(faults))
        if cause := REPLAY.why_not(contender):
            raise _PassedOverError(StepStatus.UNSUPPORTED, cause)
        return contender

    def as_scored(self, checkpoint: Checkpoint) -> tuple[Pair, Config | None]:
        """An MTP head has no config."""
        is_head = kind_of(checkpoint) is Kind.MTP
        return (Pair(read_drafter(checkpoint), self.target), None) if is_head else self.configured(checkpoint)

    def configured(self, checkpoint: Checkpoint) -> ConfiguredPair:
        """Under the request's config, else its own, else another checkpoint's or the trainer's, else guesses."""
        if self.request.config is not None:
            return self._under(checkpoint, JsonFile("config.json", self.request.config))
        is_settled = self.last_config or own_config(checkpoint)
        return open_borrowing(checkpoint, self.target, self.last_config if is_settled else self._nearby(checkpoint))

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
        planned, _ = claim_devices(tracing_demand(self.request, [first]), self.reporter)
        from dflash_core.training.scorer import CheckpointScorer  # Loads torch, once it has its devices.

        return CheckpointScorer(self.target, planned, self.reporter)
