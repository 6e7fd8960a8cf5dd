"""Which of several ways of drafting to ship: each at its own best draft length, paired on the same prompts."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from dflash_core.formatting import plural
from dflash_core.intervals import Estimate, ratio, ratio_of_ratios
from dflash_core.measure.summary import Summary, by_variant, lengths, on_common_prompts, step_times, timings
from dflash_core.measure.sweep import figure_to_judge_by
from dflash_core.workload.records import Record, Variant
from dflash_core.workload.request import Method

NO_SPEED = "Replay knows nothing of speed, so it cannot say which to ship: measure them live on your engine."


@dataclass(frozen=True)
class Standing:
    """One contender, at the setting that it is judged by."""

    summary: Summary
    behind: Estimate | None = None
    """The leader's figure divided by its own, paired by prompt. None for the leader."""
    needed_length: float | None = None
    """The acceptance length at which it would draw level, if its steps cost the same. Infinite if none would do."""

    @property
    def name(self) -> str:
        return self.summary.variant.contender

    @property
    def is_beaten(self) -> bool:
        return self.behind is not None and self.behind.low > 1


@dataclass(frozen=True)
class Choice:
    """The comparison at one number of requests at once."""

    concurrency: int
    by: str
    """One of FIGURES."""
    standings: list[Standing]
    """Best first."""
    ship: str | None
    """The contender that clearly beats every other and plain decoding. Never set by a replay."""
    verdict: str


def choices(summaries: Sequence[Summary], records: Sequence[Record]) -> list[Choice]:
    """One for each number of requests at once. The first drafter is the one that the user asks about."""
    loads = defaultdict(list)
    for summary in summaries:
        if not summary.variant.is_baseline:
            loads[summary.variant.concurrency].append(summary)
    found = (_choice(own, by_variant(records), len(loads) > 1) for own in loads.values())
    return [each for each in found if each]


def _choice(summaries: list[Summary], groups: dict[Variant, list[Record]], names_load: bool) -> Choice | None:
    by = figure_to_judge_by(summaries)
    if by is None:
        return None
    is_timed = by != "acceptance_length"
    entries = _best_of_each(summaries if is_timed else _at_equal_length(summaries), by)
    leader, columns = entries[0], timings if is_timed else lengths
    plain_wins = leader.speedup is not None and leader.speedup.value < 1
    to_beat = groups[leader.variant.baseline if plain_wins else leader.variant]
    standings = []
    for entry in entries:
        own = groups[entry.variant]
        behind = ratio_of_ratios(*map(columns, on_common_prompts(groups[leader.variant], own)))
        needed = _needed_length(entry, own, to_beat) if is_timed and own is not to_beat else None
        standings.append(Standing(entry, None if entry is leader else behind, needed))
    beats_plain = leader.speedup is None or leader.speedup.low > 1
    ship = standings[0].name if is_timed and beats_plain and all(s.is_beaten for s in standings[1:]) else None
    asked_about = next((s.variant.contender for s in summaries if Method(s.variant.method).has_file), None)
    verdict = _timed_verdict(standings, ship, asked_about) if is_timed else _replay_verdict(standings)
    load = leader.variant.concurrency
    return Choice(load, by, standings, ship, f"{plural(load, 'request')} at once. " * names_load + verdict)


def _best_of_each(summaries: list[Summary], by: str) -> list[Summary]:
    best: dict[str, Summary] = {}
    for summary in sorted((s for s in summaries if getattr(s, by)), key=lambda s: -getattr(s, by).value):
        best.setdefault(summary.variant.contender, summary)
    return list(best.values())


def _at_equal_length(summaries: list[Summary]) -> list[Summary]:
    """More drafts and a tree always accept more, so without their cost only chains of one length compare fairly."""
    chains = [summary for summary in summaries if not summary.variant.tree_budget and summary.acceptance_length]
    tried = defaultdict(set)
    for summary in chains:
        tried[summary.variant.contender].add(summary.variant.drafts)
    shared = set.intersection(*tried.values()) if tried else set()
    return [s for s in chains if s.variant.drafts == max(shared)] if shared else chains or summaries


def _needed_length(summary: Summary, own: list[Record], to_beat: list[Record]) -> float | None:
    """Only the time after the first token shrinks as more drafts are accepted."""
    own, to_beat = on_common_prompts(own, to_beat)
    their_speed, stepping_s = ratio(*timings(to_beat)), sum(step_times(own)[0])
    if not (summary.acceptance_length and their_speed and their_speed.value and stepping_s):
        return None
    tokens, seconds = map(sum, timings(own))
    allowed_s = stepping_s - (seconds - tokens / their_speed.value) * summary.variant.concurrency
    needed = summary.acceptance_length.value * stepping_s / allowed_s if allowed_s > 0 else math.inf
    return needed if needed <= 1 + (summary.variant.drafts or math.inf) else math.inf


def _setting(standing: Standing) -> str:
    variant = standing.summary.variant
    tree = f" in a tree of {variant.tree_budget}" * bool(variant.tree_budget)
    return standing.name + f" at {plural(variant.drafts, 'draft')}" * bool(variant.drafts) + tree


def lead_text(behind: Estimate | None) -> str:
    return Estimate(behind.value - 1, behind.margin).text(".1%") if behind else "an unknown share"


def _timed_verdict(standings: list[Standing], ship: str | None, asked_about: str | None) -> str:
    leader, *others = standings
    speedup = leader.summary.speedup
    closest = next((each for each in others if not each.is_beaten), others[0] if others else None)
    figures = [f"{speedup.text(unit='×')} the speed of plain decoding"] if speedup else []
    figures += [f"{lead_text(closest.behind)} faster than {_setting(closest)}"] if closest else []
    found = " and ".join(figures)
    if ship:
        verdict = f"Ship {_setting(leader)}" + f": it is {found}" * bool(found) + "."
    elif speedup and speedup.high < 1:
        verdict = f"Ship none of these: the best, {_setting(leader)}, is only {figures[0]}."
    else:
        verdict = f"Inconclusive: {_setting(leader)} is {found}, which these prompts do not settle. Use more of them."
    asked = next((each for each in standings if each.name == asked_about), None)
    if asked is None or asked.needed_length is None or asked.summary.acceptance_length is None:
        return verdict
    if math.isinf(asked.needed_length):
        return f"{verdict} {_setting(asked)} would not win even if every draft were accepted."
    return (
        f"{verdict} To win, {_setting(asked)} must reach an acceptance length of {asked.needed_length:.2f}; it has "
        f"{asked.summary.acceptance_length.value:.2f}."
    )


def _replay_verdict(standings: list[Standing]) -> str:
    leader, *others = standings
    length = leader.summary.acceptance_length
    found = f"{_setting(leader)} has an acceptance length of {length.text() if length else 'unknown'}"
    if not others:
        return f"{found}. {NO_SPEED}"
    closest = next((each for each in others if not each.is_beaten), others[0])
    doubt = "" if closest.is_beaten else ", which these prompts do not settle"
    return f"{found}, {lead_text(closest.behind)} more than {_setting(closest)}{doubt}. {NO_SPEED}"
