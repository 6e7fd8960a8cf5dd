"""Score candidates on more and more prompts, dropping the clear losers early so that only close ones cost much."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from dflash_core.calibration.scorer import Scorer
from dflash_core.families.base.spec import Spec
from dflash_core.replay.trace_file import TracedPrompt
from dflash_core.stats.intervals import Estimate, mean
from dflash_core.stats.ranking import Judge, Standing

FIRST_PROMPTS = 2
PROMPTS_FOR_A_TIE = 8
MOST_CANDIDATES_BY_PHASES = {2: 4, 4: 2, 8: 2}
"""For each number of anchor phases, the most candidates that may remain for that round to be run."""
EARLY_CAUTION = 1.5
"""Before the last round, a gap must be this many times its margin, because each candidate is tested repeatedly."""
ALMOST_CLEAR = 0.6
ROUNDING = 1e-5


@dataclass(frozen=True)
class Candidate:
    value: Any
    spec: Spec


@dataclass(frozen=True)
class CandidateResult:
    candidate: Candidate
    score_gap: Estimate
    """The leader's score minus this candidate's."""
    is_beaten: bool


def paired_gap(leader: Sequence[float], other: Sequence[float]) -> Estimate:
    """The mean difference of the scores.

    Prompts on which both candidates behave identically, such as those shorter than both windows, are left out.
    """
    differences = [a - b for a, b in zip(leader, other, strict=True) if abs(a - b) > ROUNDING]
    return mean(differences) if differences else Estimate(0.0, None)


def eliminate_candidates(
    scorer: Scorer,
    candidates: list[Candidate],
    current: Spec,
    sequences: Sequence[TracedPrompt],
    min_lead: float,
    thorough: bool,
) -> list[CandidateResult]:
    """Return a result for each candidate, in the given order. A lead under `min_lead` nats counts as a tie.

    Unless `thorough`, each round also keeps only the best third. That finds a good leader quickly, but does not show
    that the others are worse. The `current` best is kept as well, or the search would circle among noisy leaders.
    """
    results: dict[int, CandidateResult] = {}
    remaining, leader = list(range(len(candidates))), 0
    tied_with_best: set[int] = set()  # They are scored again only if the leader changes.
    rounds = _rounds(len(sequences), thorough)

    def scored(indexes: Collection[int], prompts: int, phases: int) -> dict[int, list[float]]:
        found = scorer.scores([candidates[i].spec for i in indexes], sequences[:prompts], phases)
        return dict(zip(indexes, found, strict=True))

    for round_index, (prompts, phases) in enumerate(rounds):
        if phases > 1 and not _is_worth_more_anchors(phases, [results[i] for i in remaining[1:]], min_lead):
            break
        scores = scored(remaining, prompts, phases)
        if max(scores, key=lambda i: fmean(scores[i])) != leader:
            scores |= scored(tied_with_best, prompts, phases)
            tied_with_best = set()
        judge = Judge(min_lead=min_lead, caution=1.0 if prompts == len(sequences) else EARLY_CAUTION)
        places = judge.rank(scores.items(), lambda each: fmean(each[1]), lambda a, b: paired_gap(a[1], b[1]))
        leader, *others = (place.entry[0] for place in places)
        kept = len(scores) if thorough or round_index + 1 == len(rounds) else max(3, len(scores) // 3)
        for number, (i, place) in enumerate(zip([leader, *others], places, strict=True)):
            is_cut = number >= kept and candidates[i].spec != current
            is_beaten = is_cut or place.standing is Standing.BEATEN
            results[i] = CandidateResult(candidates[i], place.lead or Estimate(0.0, None), is_beaten)
        unbeaten = [i for i in others if not results[i].is_beaten]
        if prompts >= min(PROMPTS_FOR_A_TIE, len(sequences)):
            tied_with_best |= {i for i in unbeaten if _is_negligible(results[i].score_gap, min_lead)}
        remaining = [leader, *(i for i in unbeaten if i not in tied_with_best)]
        if len(remaining) == 1:
            break
    return [results[i] for i in range(len(candidates))]


def _is_worth_more_anchors(phases: int, challengers: list[CandidateResult], min_lead: float) -> bool:
    """More anchors narrow an interval only a little, so the costly rounds run only for a lead that is almost clear."""
    lenient = Judge(min_lead=2 * min_lead, caution=ALMOST_CLEAR)
    is_near = any(lenient.is_ahead(challenger.score_gap) for challenger in challengers)
    return len(challengers) < MOST_CANDIDATES_BY_PHASES[phases] and (
        is_near or phases == min(MOST_CANDIDATES_BY_PHASES)
    )


def _is_negligible(score_gap: Estimate, min_lead: float) -> bool:
    """True if the gap and its interval are too small to matter."""
    return score_gap.value < min_lead and (score_gap.margin or 0.0) < 2 * min_lead


def _rounds(count: int, thorough: bool) -> list[tuple[int, int]]:
    """The number of prompts and of anchor phases in each round."""
    sizes = [FIRST_PROMPTS * 2**i + thorough for i in range(3 + 3 * thorough)]
    rounds = [(size, 1) for size in dict.fromkeys(min(size, count) for size in sizes)]
    return rounds + [(count, phases) for phases in MOST_CANDIDATES_BY_PHASES if thorough]
