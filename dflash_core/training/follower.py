"""Following a trainer: find the checkpoints, have each judged once, and record every change."""

import time
from functools import partial
from pathlib import Path

from dflash_core.checkpoint.digest import checkpoint_digest, fingerprint_with_settings
from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.training_steps import SavedStep
from dflash_core.errors import LensError
from dflash_core.formatting import plural
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.pair.content import Presence, presence
from dflash_core.pair.pair import open_model
from dflash_core.replay.folder import source_key
from dflash_core.store.run_record import RESULT
from dflash_core.target.target import read_target
from dflash_core.training.curve import best_row, length_of
from dflash_core.training.examiner import Examiner
from dflash_core.training.history import History, source_of
from dflash_core.training.keeping import keep, kept_digest
from dflash_core.training.records import StepRow, StepStatus, TrainingFacts, TrainingRequest, score_key, short_hash
from dflash_core.training.sources import listed_steps, waiting_row

POLL_S = 1.0


class Follower:
    def __init__(self, request: TrainingRequest, reporter: StoreReporter) -> None:
        self.request, self.reporter = request, reporter
        self.target = read_target(open_model(request.target or ""))
        self.examiner = Examiner(request, self.target, reporter)
        self.history = History()
        self.kept = kept_digest(request)
        self.unkept: set[object] = set()
        """The best checkpoints that could not be copied."""
        self.reported: TrainingFacts | None = None
        self.seen: dict[str, SavedStep] = {}
        self.judged: dict[str, SavedStep] = {}
        """By location, each checkpoint as it was at the last look, and when it was judged."""

    def run(self) -> None:
        self.recall()
        self.scan()
        while self.request.watch:
            self.reporter.stage("Waiting for the next checkpoint")
            time.sleep(POLL_S)
            self.scan()

    def _identify(self) -> TrainingFacts:
        request, checkpoint = self.request, self.target.checkpoint
        digest = checkpoint_digest(checkpoint, self.reporter.stage)
        answers = [prompt.answer for prompt in request.prompts] if request.answers_from_file else None
        dtype = (request.dtype, request.is_cpu_only) if request.dtype == "auto" else request.dtype
        asked = short_hash(digest, request.prompts_digest, answers, request.max_new_tokens, request.prompt_mode, dtype)
        workload = fingerprint_with_settings(checkpoint, asked + source_key(request))
        return TrainingFacts(workload=workload, target_sha256=digest, kept_digest=self.kept)

    def recall(self) -> None:
        """Earlier runs are the cache. Those that followed the same checkpoints in the same way are the history too."""
        own, examiner, request = self._identify(), self.examiner, self.request
        examiner.neighbours = [each.location for each in listed_steps(request.sources)]
        updates, left_out, settings = list[StepRow](), list[StepRow](), examiner.first_settings()
        for run in self.reporter.earlier_runs():
            facts, asked = TrainingFacts.model_validate_json(run.facts_json), self.reporter.load_request(run.id)
            rows = [
                row for row in map(StepRow.model_validate_json, self.reporter.entries(run.id, RESULT)) if row.is_judged
            ]
            scored = [(row, row.score) for row in rows if row.score]
            is_alike, earlier = facts.workload == own.workload, TrainingRequest.model_validate_json(asked)
            if is_alike:
                examiner.scores |= {each.key: each for each in (facts.reference, *(s for _, s in scored)) if each}
                examiner.warnings |= {score.key: row.warnings for row, score in scored}
            if set(earlier.sources) != set(request.sources):
                continue
            # A draft length or a config may be typed one time, and be the checkpoints' own the next.
            asks_the_same = earlier.config == request.config and request.drafts in (earlier.drafts, facts.drafts)
            runs_the_same = settings and any(score.key == score_key(row.digest, *settings) for row, score in scored)
            if is_alike and (asks_the_same or runs_the_same):
                # Before data format 4 a broken one had no digest. If it is still there, it is judged again.
                updates += [row for row in rows if row.digest or row.location not in examiner.neighbours]
                examiner.drafts = facts.drafts or examiner.drafts
            else:
                left_out += rows
        self.reporter.add_facts(own)
        self.history = History(updates)
        self._check_what_is_there({each.location: each for each in listed_steps(request.sources)})
        self.history = History(self.history.rows, self.reporter.add_result)
        for row in self.history.rows:
            self.reporter.add_result(row)
        self._note_left_out(left_out)

    def _note_left_out(self, rows: list[StepRow]) -> None:
        known = {row.digest for row in self.history.rows}
        rows = list({row.content: row for row in rows}.values())
        if gone := {row.digest for row in rows if row.score and row.digest not in known and not self._is_there(row)}:
            self.reporter.note(
                f"This curve lacks {plural(len(gone), 'checkpoint')} that an earlier run scored with other prompts, "
                "settings or target files, and that the trainer has removed since. The Runs page has that run."
            )

    def scan(self) -> None:
        listed = {each.location: each for each in listed_steps(self.request.sources)}
        self._check_what_is_there(listed)
        new = [each for each in listed.values() if self.judged.get(each.location) != each]
        for each in new:
            self._add(waiting_row(each))
        # A watcher takes only what has stood still since its last look.
        ready = [each for each in new if not self.request.watch or self.seen.get(each.location) == each]
        self.seen, self.examiner.neighbours = listed, list(listed)
        for done, each in enumerate(ready):
            self._judge(each, partial(self._show, f"Scoring {waiting_row(each).title}", done / len(ready)))
        self._report_best()

    def _check_what_is_there(self, listed: dict[str, SavedStep]) -> None:
        """By their content, wherever files have changed since the last look."""
        for row in self.history.rows:
            now = listed.get(row.location)
            if now is None:
                self.history.lose(row.location)
                self.judged.pop(row.location, None)
            elif row.is_judged and row.is_present and now != self.seen.get(row.location) and not self._is_there(row):
                self.history.lose(row.location)

    def _is_there(self, row: StepRow) -> bool:
        return presence(row.location, row.digest or "", digest_of=self._digest) is Presence.SAME

    def _digest(self, checkpoint: Checkpoint) -> str:
        return checkpoint_digest(checkpoint, self.reporter.stage)

    def _judge(self, saved: SavedStep, progress: Progress) -> None:
        row = self.examiner.examined(waiting := waiting_row(saved), progress)
        if not saved.is_unchanged:  # Its step may be another save's. The score is cached for when it is judged again.
            row = waiting.changed(status=StepStatus.INCOMPLETE, reason="It was written to while it was being judged.")
        elif row.score and (twin := self._twin_of(row)):
            row = row.changed(reason=f"Its weights are those of {twin.title}.")
        self._add(row)
        self.judged[saved.location] = saved
        if row.score:
            self._report_best()
            self.examiner.score_reference(progress)

    def _twin_of(self, row: StepRow) -> StepRow | None:
        """The first checkpoint of this run with the same weights, if that is at another location."""
        first = next((each for each in self.history.rows if each.digest == row.digest and not each.set_apart), row)
        return first if first.location != row.location else None

    def _add(self, row: StepRow) -> None:
        self.history.add(row, source_of(row.location, self.request.sources))

    def _show(self, stage: str, fraction: float, *_finer_progress: object) -> None:
        self.reporter.stage(stage, fraction)

    def _report_best(self) -> None:
        rows = sorted((row for row in self.history.rows if not row.set_apart), key=lambda row: row.order)
        best = best_row(rows, self.kept)
        if best and self.request.keep_best and best.digest != self.kept and best.identity not in self.unkept:
            self._keep(best, Path(self.request.keep_best))
        length = length_of(best.score) if best and best.score else None
        facts = TrainingFacts(
            drafts=self.examiner.drafts, best_length=length.value if length else None, kept_digest=self.kept
        )
        if facts != self.reported:
            self.reporter.add_facts(facts)
            self.reported = facts

    def _keep(self, best: StepRow, folder: Path) -> None:
        """A failure, such as a full disk, does not end the job."""
        try:
            exported = keep(best, *self.examiner.as_scored(open_model(best.location)), folder, self.reporter.stage)
        except LensError as error:
            self.unkept.add(best.identity)
            self.reporter.note(f"No copy of {best.title} could be kept. {error}")
            return
        self.kept = best.digest
        if exported.moved_to:
            self.reporter.note(f"An earlier best step had no other copy, so it is now in {exported.moved_to}.")
