"""A training job in its worker: find the checkpoints, have each judged once, and record every change."""

import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from dflash_core.checkpoint.digest import checkpoint_digest, fingerprint_with_settings
from dflash_core.checkpoint.training_steps import SavedStep
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.jobs.training.judge import Judge, short_hash
from dflash_core.jobs.training.sources import listed_steps, waiting_row
from dflash_core.measure.training import length_of
from dflash_core.pair.pair import open_model
from dflash_core.target.target import read_target
from dflash_core.workload.request import TrainingRequest
from dflash_core.workload.training import StepRow, StepStatus, TrainingFacts

POLL_S = 1.0


class Follower:
    def __init__(self, request: TrainingRequest, reporter: StoreReporter) -> None:
        self.request, self.reporter = request, reporter
        self.target = read_target(open_model(request.target or ""))
        self.judge = Judge(request, self.target, reporter)
        self.rows: dict[str, StepRow] = {}
        self.lengths: dict[str, float] = {}
        self.seen: dict[str, SavedStep] = {}
        self.judged: dict[str, SavedStep] = {}
        """All by location. The last two hold each checkpoint as it was at the last look, and when it was judged."""

    def run(self) -> None:
        self._recall()
        self._scan()
        while self.request.watch:
            self.reporter.stage("Waiting for the next checkpoint")
            time.sleep(POLL_S)
            self._scan()

    def _identify(self) -> TrainingFacts:
        request, checkpoint = self.request, self.target.checkpoint
        digest = checkpoint_digest(checkpoint, self.reporter.stage)
        answers = [prompt.answer for prompt in request.prompts] if request.answers_from_file else None
        dtype = (request.dtype, request.keeps_off_gpus) if request.dtype == "auto" else request.dtype
        asked = short_hash(digest, request.prompts_digest, answers, request.max_new_tokens, request.thinking, dtype)
        workload = fingerprint_with_settings(checkpoint, asked)
        series = short_hash(workload, request.sources, request.config, request.drafts)
        return TrainingFacts(workload=workload, series=series)

    def _recall(self) -> None:
        """Earlier runs are the cache. They also keep the scores of checkpoints that the trainer has since deleted."""
        own, judge, earlier = self._identify(), self.judge, dict[str, StepRow]()
        for run in self.reporter.earlier_runs():
            if (facts := TrainingFacts.model_validate_json(run.facts_json)).workload != own.workload:
                continue
            rows = [row for row in map(StepRow.model_validate_json, self.reporter.results_of(run.id)) if row.score]
            judge.scores |= {each.key: each for each in (facts.reference, *(row.score for row in rows)) if each}
            judge.warnings |= {row.score.key: row.warnings for row in rows if row.score}
            if facts.series == own.series:
                earlier |= {row.location: row for row in rows}
                judge.drafts = facts.drafts or judge.drafts
        self.reporter.add_facts(own)
        present = {each.location for each in listed_steps(self.request.sources)}
        self._mark_vanished(row for row in earlier.values() if row.location not in present)

    def _scan(self) -> None:
        listed = {each.location: each for each in listed_steps(self.request.sources)}
        self._mark_vanished([row for row in self.rows.values() if row.location not in listed])
        new = [each for each in listed.values() if self.judged.get(each.location) != each]
        for each in new:
            self._report(waiting_row(each))
        # A watcher takes only what has stood still since its last look.
        ready = [each for each in new if not self.request.watch or self.seen.get(each.location) == each]
        self.seen, self.judge.neighbours = listed, list(listed)
        for done, each in enumerate(ready):
            row = waiting_row(each)
            progress = partial(self._show, f"Scoring {row.title}", done / len(ready))
            self._report(row := self._with_context(self.judge.judged(row, progress)))
            self.judged[each.location] = each
            if row.score:
                self.judge.score_reference(progress)

    def _with_context(self, row: StepRow) -> StepRow:
        if row.location.startswith("/") and not Path(row.location).exists():
            return row.model_copy(update={"status": StepStatus.VANISHED, "reason": ""})
        twin = next((each for each in self.rows.values() if row.digest and each.digest == row.digest), None)
        return row.model_copy(update={"reason": f"Its weights are those of {twin.title}."}) if twin else row

    def _mark_vanished(self, rows: Iterable[StepRow]) -> None:
        for row in rows:
            self.judged.pop(row.location, None)
            self._report(row.model_copy(update={"status": StepStatus.VANISHED}))

    def _show(self, stage: str, fraction: float, *_finer_progress: object) -> None:
        self.reporter.stage(stage, fraction)

    def _report(self, row: StepRow) -> None:
        if row == self.rows.get(row.location):
            return
        length = length_of(row.score) if row.score and row.status is StepStatus.SCORED else None
        self.rows[row.location], self.lengths[row.location] = row, length.value if length else 0
        self.reporter.add_facts(TrainingFacts(drafts=self.judge.drafts, best_length=max(self.lengths.values()) or None))
        self.reporter.add_result(row)
