"""Coordinate search: ask each question in turn with the rest fixed, and go round until nothing moves."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

from dflash_core.calibrate.dimensions import Question
from dflash_core.calibrate.elimination import Standing, gap, is_clear, race
from dflash_core.calibrate.scorer import Scorer
from dflash_core.calibrate.trace import Traced
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.intervals import Estimate
from dflash_core.workload.reporter import Reporter
from dflash_core.workload.settings_found import Certainty, Result

MAX_QUICK_ROUNDS = 6
MAX_THOROUGH_ROUNDS = 3
CONFIRMED_RIVALS = 2
"""Of those that lost in the search, the nearest so many must lose again."""
PHASES = 4
"""Of anchors, on each held-out prompt."""


class Search:
    def __init__(self, scorer: Scorer, start: DrafterSpec, stated: Collection[str], reporter: Reporter) -> None:
        self.scorer, self.start, self.stated, self.reporter = scorer, start, stated, reporter
        self.best = start
        self.heatmap: dict[int, list[float]] = {}
        self.standings: dict[tuple[str, int | None], tuple[Question, list[Standing], Standing]] = {}

    def settle(self, questions: Sequence[Question], sequences: Sequence[Traced], thorough: bool) -> None:
        """Stops once every question has been asked of the same best."""
        unmoved = 0
        for turn in range(len(questions) * (MAX_THOROUGH_ROUNDS if thorough else MAX_QUICK_ROUNDS)):
            question = questions[turn % len(questions)]
            name = question.field + ("" if question.slot is None else f"[{question.slot}]")
            doing = "Measuring margins" if thorough else f"Searching, round {turn // len(questions) + 1}"
            self.reporter.stage(f"{doing}: {name}", turn % len(questions) / len(questions))
            unmoved = 1 if self.ask(question, sequences, thorough) else unmoved + 1
            if unmoved == len(questions):
                return

    def ask(self, question: Question, sequences: Sequence[Traced], thorough: bool) -> bool:
        """Whether the best moved. A step between equals is no move: it changes no other question's answer."""
        standings = race(self.scorer, question.candidates(self.best), sequences, question.floor, thorough)
        chosen = self._choose(question, standings, thorough)
        self.standings[question.field, question.slot] = (question, standings, chosen)
        if question.slot is not None:
            self.heatmap[question.slot] = [round(standing.behind.value, 4) for standing in standings]
            self.reporter.live("heatmap", self.heatmap)
        equals = (s for s in standings if not s.is_beaten and (thorough or s.behind.value <= question.floor))
        moved = self.best not in (standing.candidate.spec for standing in (chosen, *equals))
        self.best = chosen.candidate.spec
        return moved

    def _choose(self, question: Question, standings: list[Standing], thorough: bool) -> Standing:
        """Among equals: what the drafter's own config states; else for a layer the best, otherwise the likeliest."""
        equals = [standing for standing in standings if not standing.is_beaten]
        if question.field in self.stated:
            own = [standing for standing in equals if standing.candidate.value == value_of(self.start, question)]
            if own:
                return own[0]
        if question.slot is not None:
            in_order = [s for s in equals if list(ids := s.candidate.spec.target_layer_ids) == sorted(set(ids))]
            return min(in_order if in_order and thorough else equals, key=lambda standing: standing.behind.value)
        return next(s for s in equals if thorough or s.behind.value <= question.floor)

    def results(self, held_out: Sequence[Traced], with_long: Sequence[Traced] = ()) -> list[Result]:
        """`with_long` also has long prompts, which keep only the chosen taps and so cannot judge other layers."""
        return [
            self._result(question, standings, chosen, with_long if with_long and question.slot is None else held_out)
            for question, standings, chosen in self.standings.values()
        ]

    def _result(
        self, question: Question, standings: list[Standing], chosen: Standing, held_out: Sequence[Traced]
    ) -> Result:
        """The search's own margins flatter the winner that it picked, so the held-out prompts must confirm it."""
        others = sorted((s for s in standings if s is not chosen), key=lambda s: (s.is_beaten, s.behind.value))
        named = {"field": question.field, "slot": question.slot, "value": chosen.candidate.value}
        if not others:
            return Result(**named, certainty=Certainty.UNDETERMINED, remark="these prompts cannot tell any two apart")

        @cache
        def lead_over(place: int) -> Estimate:
            return gap(*self.scorer.scores([chosen.candidate.spec, others[place].candidate.spec], held_out, PHASES))

        tied = {place for place, other in enumerate(others) if not other.is_beaten}
        nearest, start = range(len(tied), len(others))[:CONFIRMED_RIVALS], value_of(self.start, question)
        stated = [
            p for p, other in enumerate(others) if question.field in self.stated and other.candidate.value == start
        ]
        unconfirmed = [place for place in (*nearest, *stated) if not is_clear(lead_over(place), question.floor)]
        tied.update(unconfirmed)
        remark = "too few held-out prompts can tell them apart" * any(lead_over(p).margin is None for p in unconfirmed)
        equals = [others[place].candidate.value for place in sorted(tied)]
        beaten = [other.candidate.value for place, other in enumerate(others) if place not in tied]
        is_open = not beaten or (question.slot is not None and len(equals) > len(beaten) and start not in beaten)
        certainty = Certainty.UNDETERMINED if is_open else Certainty.TIED if equals else Certainty.MEASURED
        runner_up = {"runner_up": others[0].candidate.value, "margin": lead_over(0)}
        return Result(**named, **runner_up, certainty=certainty, equals=equals, beaten=beaten, remark=remark)


def value_of(spec: DrafterSpec, question: Question) -> Any:
    value = getattr(spec, question.field)
    return value[question.slot] if question.slot is not None else list(value) if isinstance(value, tuple) else value
