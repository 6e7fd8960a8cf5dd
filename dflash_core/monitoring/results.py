"""A stored monitor, read back while it runs or after."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dflash_core.engines.registry import SERVERS
from dflash_core.formatting import format_time, plural
from dflash_core.monitoring.address import CHANGING, CHANGING_ADVICE
from dflash_core.monitoring.alerts import Alert
from dflash_core.monitoring.counts import Counts, pooled
from dflash_core.monitoring.history import History
from dflash_core.monitoring.records import MonitorFacts, MonitorRequest
from dflash_core.runs.tables import NOT_MEASURED
from dflash_core.store import runs
from dflash_core.store.run_record import Run

FIGURES = {
    "acceptance_length": ("Acceptance length", ".2f"),
    "acceptance_rate": ("Acceptance rate", ".1%"),
    "requests_at_once": ("Requests at once", ".1f"),
    "tokens_per_s": ("Tokens/s", ",.1f"),
}
"""Of `Counts`, each with its title and format."""


@dataclass(frozen=True, eq=False)
class MonitorRun:
    run: Run

    @cached_property
    def request(self) -> MonitorRequest:
        return MonitorRequest.model_validate_json(runs.load_request(self.run.id))

    @cached_property
    def facts(self) -> MonitorFacts:
        return MonitorFacts.model_validate_json(self.run.facts_json)

    @cached_property
    def history(self) -> History:
        runs.run_folder(self.run.id).mkdir(exist_ok=True)
        return History(runs.run_folder(self.run.id), self.request.interval_s)

    @cached_property
    def totals(self) -> dict[str, Counts]:
        """By replica, over the whole time."""
        return self.history.totals()

    @property
    def overall(self) -> Counts:
        return pooled(list(self.totals.values()))

    @property
    def open_alerts(self) -> list[Alert]:
        return [alert for alert in self.facts.alerts if alert.cleared is None]

    @property
    def verdict(self) -> str:
        overall, alerts = self.overall, self.facts.alerts
        if overall.acceptance_length is None:
            why = "none of the tokens came from speculation" if overall.tokens else "no verify step was counted"
            return f"Acceptance is unknown: {why}."
        found = f"Acceptance length is {overall.acceptance_length:.2f} over {plural(overall.steps, 'verify step')}"
        return (
            f"{found}, with {plural(len(alerts), 'alert')}, {len(self.open_alerts)} open."
            if alerts
            else f"{found}, with no alert."
        )

    @property
    def remarks(self) -> list[str]:
        """What is unknown, and why."""
        states = self.facts.addresses
        engines = {name for each in states.values() for name in each.engines}
        found = [server.counters_note for server in SERVERS if server.name in engines]
        found += [each.cause for each in states.values() if each.cause]
        found += [
            f"{url} answers for changing replicas, {CHANGING_ADVICE} Its speed and load are unknown, and so is its "
            "acceptance unless the replicas give their start times."
            for url, each in states.items()
            if each.state == CHANGING
        ]
        if reference := self.request.reference:
            found += [
                f"{replica} drafts {counts.drafts or 'an unknown number'} a step, which run {reference.run} cannot be "
                "compared with."
                for replica, counts in self.totals.items()
                if counts.steps and not reference.at(counts.drafts)
            ]
        return found

    @property
    def rows(self) -> list[dict[str, str]]:
        """One for each replica, for each address that has given nothing, and for all together."""
        states = self.facts.addresses
        silent = {url: Counts() for url in states if not any(name.partition(" ")[0] == url for name in self.totals)}
        named = self.totals | silent | ({"All replicas": self.overall} if len(self.totals) > 1 else {})
        return [
            {"Replica": name, "Last seen as": found.state if (found := states.get(name.partition(" ")[0])) else ""}
            | {
                title: NOT_MEASURED if (value := getattr(counts, figure)) is None else format(value, spec)
                for figure, (title, spec) in FIGURES.items()
            }
            for name, counts in named.items()
        ]

    def as_json(self) -> dict[str, Any]:
        return (
            _figures(self.overall)
            | self.facts.model_dump(mode="json", include={"alerts", "addresses", "events"})
            | {"replicas": {name: _figures(counts) for name, counts in self.totals.items()}}
            | {"verdict": self.verdict, "remarks": self.remarks}
        )


def _figures(counts: Counts) -> dict[str, Any]:
    return {name: getattr(counts, name) for name in (*FIGURES, "by_position", "steps", "accepted")}


def alert_text(alert: Alert) -> str:
    cleared = f" It cleared at {format_time(alert.cleared)}." if alert.cleared else ""
    return f"{format_time(alert.raised)}. {alert.message} {alert.advice}{cleared}"
