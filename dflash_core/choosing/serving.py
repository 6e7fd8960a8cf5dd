"""What a finished choice says to serve: the best at each load, what that costs, and the one command."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from dflash_core.benchmark.results import Results
from dflash_core.benchmark.server.passes import SCHEDULED
from dflash_core.benchmark.summary import Summary
from dflash_core.choosing.schedule import ChoiceFacts, TrialLoad, best_by_load, best_fixed, trial_figures, unloaded
from dflash_core.formatting import join_truncated, plural
from dflash_core.runs.records import Record, Variant
from dflash_core.runs.tables import NOT_MEASURED, estimate_text, measured_columns
from dflash_core.stats.ranking import BY_RATIO
from dflash_core.store import runs
from dflash_core.store.run_record import RESULT, Status


@dataclass(frozen=True, eq=False)
class Serving:
    results: Results

    @cached_property
    def facts(self) -> ChoiceFacts:
        return ChoiceFacts.model_validate_json(self.results.run.facts_json)

    @cached_property
    def by_load(self) -> dict[int, Summary]:
        """Empty for a replay, and for a run that did not finish."""
        return best_by_load(self.results.summaries) if self.results.run.status is Status.FINISHED else {}

    @cached_property
    def trial(self) -> list[TrialLoad]:
        if not (self.facts.trial and self.facts.trial.is_done):
            return []
        records = list(map(Record.model_validate_json, runs.entries(self.results.run.id, RESULT)))
        scheduled = [each for each in records if each.variant.checkpoint == SCHEDULED]
        return trial_figures(self.facts.trial, scheduled, [*self.results.records, *records], dict(self.facts.counted))

    @property
    def is_scheduled(self) -> bool:
        return bool(self.trial) and all(each.is_no_worse for each in self.trial)

    @property
    def load(self) -> int | None:
        """The measured load that a fixed length is chosen for. None where it is chosen for all of them."""
        named = self.results.request.usual_load
        if named is None and self.results.engine.takes_schedule and len(self.by_load) > 1:
            return None
        return min(self.by_load, key=lambda load: abs(math.log(load / (named or max(self.by_load)))))

    @property
    def fixed(self) -> Variant:
        return best_fixed(self.results.summaries) if self.load is None else unloaded(self.by_load[self.load].variant)

    @property
    def command(self) -> list[str] | None:
        """None unless a server was measured."""
        if not self.by_load:
            return None
        return self.facts.scheduled_command if self.is_scheduled else dict(self.facts.commands).get(self.fixed)

    @property
    def recommendation(self) -> str | None:
        if not self.command:
            return None
        trial, fixed = self.facts.trial, _name(self.fixed)
        if trial and self.is_scheduled:
            ranges = ", ".join(
                f"{drafts} at {first} to {last}" if last > first else f"{drafts} at {first}"
                for first, last, drafts in trial.schedule
            )
            return (
                f"Serve {trial.longest.contender} with this schedule of drafts by requests at once: {ranges}. It was "
                f"served, and at no load or threshold was it worse than {_name(trial.fixed)}, the best fixed setting."
            )
        scope = "over all loads" if self.load is None else f"at {plural(self.load, 'request')} at once"
        worse = join_truncated([str(each.concurrency) for each in self.trial if not each.is_no_worse], 8)
        tried = f" A schedule was served too, and at {worse} at once it was not shown to be as fast." if worse else ""
        return f"Serve {fixed}, the fastest fixed setting {scope}.{tried}"

    def cost(self, tokens_per_s: float | None) -> float | None:
        """Of a million generated tokens, with the machine kept at that load."""
        price = self.results.request.price_per_hour
        return price * 1e6 / (3600 * tokens_per_s) if price and tokens_per_s else None

    def _entry(self, summary: Summary) -> dict[str, Any]:
        speed, variant = summary.tokens_per_s.value if summary.tokens_per_s else None, summary.variant
        cost, plain = self.cost(speed), self.cost(speed if variant.is_baseline else summary.baseline_tokens_per_s)
        return {
            "concurrency": variant.concurrency,
            "method": "none" if variant.is_baseline else variant.method,
            "contender": variant.contender,
            "drafts": variant.drafts,
            "tokens_per_s": speed,
            "speedup": summary.speedup and asdict(summary.speedup),
            "cost_per_million_tokens": cost,
            "plain_cost_per_million_tokens": plain,
            "saving": 1 - cost / plain if cost and plain else None,
        }

    @property
    def load_rows(self) -> list[dict[str, str]]:
        def text(value: float | None, spec: str) -> str:
            return NOT_MEASURED if value is None else format(value, spec)

        rows = [
            {
                "Requests at once": str(load),
                "Fastest": _name(each.variant),
                "Tokens/s": estimate_text(each.tokens_per_s, ",.1f"),
                "Speed-up": estimate_text(each.speedup, unit="×")
                + (", which may be chance" if each.speedup and not BY_RATIO.is_ahead(each.speedup) else ""),
                "A million tokens cost": text((entry := self._entry(each))["cost_per_million_tokens"], ",.3g"),
                "With plain decoding": text(entry["plain_cost_per_million_tokens"], ",.3g"),
                "Saving": text(entry["saving"], ".0%"),
            }
            for load, each in self.by_load.items()
        ]
        return measured_columns(rows)

    @property
    def trial_rows(self) -> list[dict[str, str]]:
        return [
            {
                "Requests at once": str(each.concurrency),
                "Scheduled drafts": str(each.scheduled_drafts),
                "Counted drafts a step": NOT_MEASURED if each.counted_drafts is None else f"{each.counted_drafts:.1f}",
                "Tokens/s": estimate_text(each.summary.tokens_per_s, ",.1f"),
                "Against the best fixed setting": estimate_text(each.against_fixed, unit="×"),
            }
            for each in self.trial
        ]

    def as_json(self) -> dict[str, Any]:
        loads = [
            {name: getattr(each, name) for name in ("concurrency", "scheduled_drafts", "counted_drafts", "is_no_worse")}
            | {"tokens_per_s": each.summary.tokens_per_s and each.summary.tokens_per_s.value}
            | {"against_fixed": each.against_fixed and asdict(each.against_fixed)}
            for each in self.trial
        ]
        trial = self.facts.trial and {
            "num_speculative_tokens_per_batch_size": self.facts.trial.schedule,
            "command": self.facts.scheduled_command,
            "is_recommended": self.is_scheduled,
            "loads": loads,
        }
        schedule = list(map(self._entry, self.by_load.values()))
        return {
            "schedule": schedule,
            "schedule_trial": trial,
            "command": self.command,
            "recommendation": self.recommendation,
        }


def _name(variant: Variant) -> str:
    return "plain decoding" if variant.is_baseline else f"{variant.contender} at {plural(variant.drafts, 'draft')}"
