"""A stored adaptation, read back while it runs or after."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from dflash_core.adapting.request import AdaptRequest
from dflash_core.adapting.splitting import Part
from dflash_core.adapting.verdict import NO_SPEED, AdaptFacts, Change, Point
from dflash_core.formatting import plural
from dflash_core.store import runs
from dflash_core.store.run_record import RESULT, Run, Status


@dataclass(frozen=True, eq=False)
class AdaptRun:
    run: Run

    @property
    def request(self) -> AdaptRequest:
        return _request_of(self.run.id, self.run.created)

    @cached_property
    def facts(self) -> AdaptFacts:
        return AdaptFacts.model_validate_json(self.run.facts_json)

    @cached_property
    def points(self) -> list[Point]:
        return list(map(Point.model_validate_json, runs.entries(self.run.id, RESULT)))

    @property
    def can_export_anyway(self) -> bool:
        found = self.facts.adaptation
        return bool(found and found.step and not self.facts.served and self.run.status is Status.FINISHED)

    @property
    def verdict(self) -> list[str]:
        """The outcome, what it cost elsewhere, and where the drafter is."""
        facts, found = self.facts, self.facts.adaptation
        if self.request.hand_over:
            written = f"Nothing was trained. {self.request.output} holds what speculators needs, with the prompts."
            return (
                [written, "The first command trains on every GPU, and the second follows it."] if facts.commands else []
            )
        if found:
            return [found.verdict, found.cost, facts.export_summary or "Nothing was exported."]
        if facts.saved_step and not self.run.is_active:
            return [
                f"Its best step so far, {facts.saved_step:,}, is kept and not judged. The same job goes on from it."
            ]
        return []

    @property
    def conditions(self) -> str:
        facts, found = self.facts, self.facts.adaptation
        replay = f" Step {found.step:,}, replayed at {plural(found.drafts, 'draft')}. {NO_SPEED}" if found else ""
        loss = (
            f" The loss is {facts.loss_name}, at a learning rate of {facts.learning_rate:.2g}."
            if facts.loss_name
            else ""
        )
        return f"{self.request.split_text}{replay}{loss}"

    def as_json(self) -> dict[str, Any]:
        facts, found = self.facts, self.facts.adaptation
        others = (
            found and found.others and _figures(found.others) | {"set": "kept" if found.are_others_kept else "built-in"}
        )
        return {
            **_figures(found.own if found else None),
            "others": others,
            "kept_got_worse": found.kept_got_worse if found else None,
            "verdict": self.verdict,
            "step": facts.saved_step or (found.step if found else None),
            "drafts": found.drafts if found else None,
            "split": {part.value: len(self.request.indexes(part)) for part in Part},
            "exported": facts.served,
            "commands": facts.commands,
            "curve": [
                each.model_dump(include={"step", "seconds", "loss"})
                | {"acceptance_length": each.own and each.own.estimate.value}
                | {"kept_acceptance_length": each.kept and each.kept.estimate.value}
                for each in self.points
            ],
            "remarks": facts.notes,
        }


@lru_cache(4)
def _request_of(run_id: int, _created: float) -> AdaptRequest:
    """It may hold thousands of prompts, and a page reads its run every second."""
    return AdaptRequest.model_validate_json(runs.load_request(run_id))


def _figures(change: Change | None) -> dict[str, Any]:
    estimates = {
        "before": change and change.before.estimate,
        "after": change and change.after.estimate,
        "gain": change and change.gain,
    }
    return {
        "outcome": change and change.outcome,
        **{name: each and each.value for name, each in estimates.items()},
        **{f"{name}_margin": each and each.margin for name, each in estimates.items()},
        "prompts": change and change.prompts,
    }
