"""Coordinate search: optimise one dimension at a time with the others fixed, and repeat until nothing changes."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

from dflash_core.calibration.dimensions import SearchDimension
from dflash_core.calibration.elimination import CandidateResult, eliminate_candidates, paired_gap
from dflash_core.calibration.scorer import Scorer
from dflash_core.calibration.settings_found import Certainty, SettingResult
from dflash_core.calibration.verdict import CalibrationProgress
from dflash_core.families.base.spec import Spec
from dflash_core.replay.trace_file import TracedPrompt
from dflash_core.runs.reporter import Reporter
from dflash_core.stats.intervals import Estimate
from dflash_core.stats.ranking import Judge

MAX_QUICK_ROUNDS = 6
MAX_THOROUGH_ROUNDS = 3
CONFIRMED_LOSERS = 2
"""How many of the closest losers must lose again on the held-out prompts."""
PHASES = 4
"""How many anchor phases are scored on each held-out prompt, where one does not settle the lead."""
ONE_PHASE_CAUTION = 1.5
"""One phase settles a lead that is this many times its margin."""


class Search:
    def __init__(self, scorer: Scorer, start: Spec, stated: Collection[str], reporter: Reporter) -> None:
        self.scorer, self.start, self.stated, self.reporter = scorer, start, stated, reporter
        self.best = start
        self.heatmap: dict[int, list[float]] = {}
        self.searched: dict[tuple[str, int | None], tuple[SearchDimension, list[CandidateResult], CandidateResult]] = {}

    def optimise(
        self, dimensions: Sequence[SearchDimension], sequences: Sequence[TracedPrompt], thorough: bool
    ) -> None:
        """Stop once every dimension has been searched without a change to the best candidate."""
        unchanged = 0
        for turn in range(len(dimensions) * (MAX_THOROUGH_ROUNDS if thorough else MAX_QUICK_ROUNDS)):
            dimension = dimensions[turn % len(dimensions)]
            name = dimension.field + ("" if dimension.slot is None else f"[{dimension.slot}]")
            doing = "Measuring margins" if thorough else f"Searching, round {turn // len(dimensions) + 1}"
            self.reporter.stage(f"{doing}: {name}", turn % len(dimensions) / len(dimensions))
            unchanged = 1 if self.search_dimension(dimension, sequences, thorough) else unchanged + 1
            if unchanged == len(dimensions):
                return

    def search_dimension(self, dimension: SearchDimension, sequences: Sequence[TracedPrompt], thorough: bool) -> bool:
        """Return whether the best candidate changed. Switching between tied candidates is not a change."""
        candidates = eliminate_candidates(
            self.scorer, dimension.candidates(self.best), self.best, sequences, dimension.min_lead, thorough
        )
        chosen = self._choose(dimension, candidates, thorough)
        self.searched[dimension.field, dimension.slot] = (dimension, candidates, chosen)
        if dimension.slot is not None:
            self.heatmap[dimension.slot] = [round(each.score_gap.value, 4) for each in candidates]
            self.reporter.show(CalibrationProgress(heatmap=self.heatmap))
        tied = (s for s in candidates if not s.is_beaten and (thorough or s.score_gap.value <= dimension.min_lead))
        has_changed = self.best not in (each.candidate.spec for each in (chosen, *tied))
        self.best = chosen.candidate.spec
        return has_changed

    def _choose(self, dimension: SearchDimension, candidates: list[CandidateResult], thorough: bool) -> CandidateResult:
        """Among tied candidates prefer the stated value; then, for a layer, the best score; else the likeliest."""
        tied = [each for each in candidates if not each.is_beaten]
        if dimension.field in self.stated:
            own = [each for each in tied if each.candidate.value == value_of(self.start, dimension)]
            if own:
                return own[0]
        if dimension.slot is not None:
            in_order = [s for s in tied if list(ids := s.candidate.spec.target_layer_ids) == sorted(set(ids))]
            return min(in_order if in_order and thorough else tied, key=lambda each: each.score_gap.value)
        return next(s for s in tied if thorough or s.score_gap.value <= dimension.min_lead)

    def results(self, held_out: Sequence[TracedPrompt], with_long: Sequence[TracedPrompt] = ()) -> list[SettingResult]:
        """Confirm each dimension on held-out prompts.

        `with_long` adds long prompts to them. Their traces hold only the chosen taps, so they cannot judge layer ids.
        """
        return [
            self._result(dimension, candidates, chosen, with_long if with_long and dimension.slot is None else held_out)
            for dimension, candidates, chosen in self.searched.values()
        ]

    def _result(
        self,
        dimension: SearchDimension,
        candidates: list[CandidateResult],
        chosen: CandidateResult,
        held_out: Sequence[TracedPrompt],
    ) -> SettingResult:
        """The prompts that chose a winner overstate its lead, so the held-out prompts must confirm it."""
        others = sorted((s for s in candidates if s is not chosen), key=lambda s: (s.is_beaten, s.score_gap.value))
        named = {"field": dimension.field, "slot": dimension.slot, "value": chosen.candidate.value}
        if not others:
            return SettingResult(
                **named, certainty=Certainty.UNDETERMINED, remark="these prompts cannot tell any two apart"
            )

        @cache
        def lead_over(place: int) -> Estimate:
            both = [chosen.candidate.spec, others[place].candidate.spec]
            if not others[place].is_beaten:  # It ties whatever this shows, so a rough figure is enough.
                return paired_gap(*self.scorer.scores(both, held_out))
            return held_out_lead(self.scorer, both, held_out, dimension.min_lead)

        tied = {place for place, other in enumerate(others) if not other.is_beaten}
        nearest, start = range(len(tied), len(others))[:CONFIRMED_LOSERS], value_of(self.start, dimension)
        stated = [
            p for p, other in enumerate(others) if dimension.field in self.stated and other.candidate.value == start
        ]
        judge = Judge(min_lead=dimension.min_lead)
        unconfirmed = [place for place in (*nearest, *stated) if not judge.is_ahead(lead_over(place))]
        tied.update(unconfirmed)
        lacks_prompts = any(lead_over(place).margin is None for place in unconfirmed)
        remark = "too few held-out prompts can tell them apart" if lacks_prompts else ""
        tied_values = [others[place].candidate.value for place in sorted(tied)]
        beaten = [other.candidate.value for place, other in enumerate(others) if place not in tied]
        is_undetermined = not beaten or (
            dimension.slot is not None and len(tied_values) > len(beaten) and start not in beaten
        )
        certainty = Certainty.UNDETERMINED if is_undetermined else Certainty.TIED if tied_values else Certainty.MEASURED
        runner_up = {"runner_up": others[0].candidate.value, "margin": lead_over(0)}
        return SettingResult(
            **named, **runner_up, certainty=certainty, equals=tied_values, beaten=beaten, remark=remark
        )


def held_out_lead(
    scorer: Scorer, both: Sequence[Spec], held_out: Sequence[TracedPrompt], min_lead: float = 0.0
) -> Estimate:
    """The first candidate's score minus the second's. More anchors are scored only if the lead is not plain."""
    lead = paired_gap(*scorer.scores(both, held_out))
    is_plain = Judge(min_lead=min_lead, caution=ONE_PHASE_CAUTION).is_ahead(lead)
    return lead if is_plain else paired_gap(*scorer.scores(both, held_out, PHASES))


def value_of(spec: Spec, dimension: SearchDimension) -> Any:
    value = getattr(spec, dimension.field)
    return value[dimension.slot] if dimension.slot is not None else list(value) if isinstance(value, tuple) else value
