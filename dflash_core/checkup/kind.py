"""A checkup as a kind of job. It holds no device itself, since the jobs that it starts do."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dflash_core.checkup.facts import CheckupFacts, StepState
from dflash_core.checkup.request import CheckupRequest
from dflash_core.checkup.shared import checkup_report
from dflash_core.checkup.verdict import Outcome, outcome_of, sentence
from dflash_core.config.config import Config, config_of_document
from dflash_core.config.output_file import require_outside_store
from dflash_core.jobs.kind import JobKind, Needs, RunListing
from dflash_core.runs.contender import open_first_drafter
from dflash_core.runs.records import KeyFigures
from dflash_core.runs.stored import about_run
from dflash_core.sharing.report import Report
from dflash_core.stats.intervals import Estimate
from dflash_core.store import runs
from dflash_core.store.run_record import Run


@dataclass(frozen=True)
class CheckupRun:
    run: Run

    @cached_property
    def request(self) -> CheckupRequest:
        return CheckupRequest.model_validate_json(runs.load_request(self.run.id))

    @cached_property
    def facts(self) -> CheckupFacts:
        return CheckupFacts.model_validate_json(self.run.facts_json)

    @property
    def outcome(self) -> Outcome | None:
        return outcome_of(self.facts) if self.facts.is_judged else None

    @property
    def verdict(self) -> str | None:
        return sentence(self.facts) if self.facts.is_judged else None

    @property
    def config(self) -> Config | None:
        return config_of_document(self.facts.config) if self.facts.config else None

    @property
    def acceptance_length(self) -> Estimate | None:
        return self.facts.replayed[0].acceptance_length if self.facts.replayed else None

    @property
    def has_passed(self) -> bool:
        """A step that cannot run here fails nothing."""
        has_failed_step = any(each.state is StepState.FAILED for each in self.facts.steps)
        return self.outcome in (Outcome.READY, Outcome.UNKNOWN) and not (has_failed_step or self.facts.refused_by)

    def as_json(self) -> dict[str, Any]:
        facts, length, config = self.facts, self.acceptance_length, self.config
        return {
            "verdict": self.verdict,
            "outcome": self.outcome,
            "acceptance_length": length and length.value,
            "acceptance_length_margin": length and length.margin,
            "drafts": facts.replayed[0].drafts if facts.replayed else None,
            "speedup": None,
            "guessed": config.guessed if config else [],
            "findings": [each.as_json() for each in facts.findings],
            "engines": {
                each.engine: {name: getattr(each, name) for name in ("state", "summary", "answered_by", "version")}
                for each in facts.verdicts
            },
            "remarks": facts.notes,
        } | facts.model_dump(
            mode="json", include={"steps", "config", "replayed", "plans", "served", "command", "why_no_command"}
        )


class CheckupKind(JobKind[CheckupRequest, CheckupRun]):
    name = "checkup"

    def needs(self, request: CheckupRequest) -> Needs:
        return Needs(request.locations, waits_for_devices=False)

    def check(self, request: CheckupRequest) -> None:
        open_first_drafter(request)
        if request.export:
            require_outside_store(Path(request.export))

    def result(self, run_id: int) -> CheckupRun:
        return CheckupRun(runs.load_run(run_id))

    def listing(self, run: Run) -> RunListing:
        stored = CheckupRun(run)
        length, job = stored.acceptance_length, ", ".join(filter(None, ["Checkup", stored.outcome]))
        return RunListing(job, KeyFigures(acceptance_length=length.value if length else None))

    def report(self, run: Run) -> Report:
        return checkup_report(run, CheckupRun(run).request)

    def as_json(self, run_id: int, details: bool) -> dict[str, Any]:
        stored = self.result(run_id)
        return about_run(stored.run, stored.request if details else None) | stored.as_json()


CHECKUP = CheckupKind()
