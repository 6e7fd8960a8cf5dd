"""Candidates race on more and more prompts. The hopeless drop out early, and only close calls cost much."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from dflash_core.calibrate.scorer import Scorer
from dflash_core.calibrate.trace import Traced
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.intervals import Estimate, mean

FIRST_PROMPTS = 2
PROMPTS_FOR_A_TIE = 8
FINALISTS = {2: 4, 4: 2, 8: 2}
"""More anchor phases on every prompt, for a race that has at most so many candidates left."""
EARLY_CAUTION = 1.5
"""An early exit must clear this many times the interval, since a candidate faces several of them."""
NEARLY = 0.6
ROUNDING = 1e-5


@dataclass(frozen=True)
class Candidate:
    value: Any
    spec: DrafterSpec


@dataclass(frozen=True)
class Standing:
    candidate: Candidate
    behind: Estimate
    """The leader's score less this one's."""
    is_beaten: bool


def gap(leader: Sequence[float], other: Sequence[float]) -> Estimate:
    """Prompts on which two candidates are the same thing, such as those shorter than both windows, say nothing."""
    differences = [a - b for a, b in zip(leader, other, strict=True) if abs(a - b) > ROUNDING]
    return mean(differences) if differences else Estimate(0.0, None)


def is_clear(lead: Estimate, floor: float, caution: float = 1.0) -> bool:
    return lead.margin is not None and lead.value > max(floor, caution * lead.margin)


def race(
    scorer: Scorer, candidates: list[Candidate], sequences: Sequence[Traced], floor: float, thorough: bool
) -> list[Standing]:
    """Standings in the candidates' order. A lead under `floor` nats is no lead.

    A quick race also halves the field at every stage, which finds a good leader but proves nothing about the rest.
    """
    standings: dict[int, Standing] = {}
    running, leader = list(range(len(candidates))), 0
    resting: set[int] = set()  # Shown to equal the leader. They run again only if another takes the lead.
    stages = _stages(len(sequences), thorough)

    def scored(indexes: Collection[int], prompts: int, phases: int) -> dict[int, list[float]]:
        found = scorer.scores([candidates[i].spec for i in indexes], sequences[:prompts], phases)
        return dict(zip(indexes, found, strict=True))

    for stage, (prompts, phases) in enumerate(stages):
        if phases > 1 and not _deserves(phases, [standings[i] for i in running[1:]], floor):
            break
        scores = scored(running, prompts, phases)
        if max(scores, key=lambda i: fmean(scores[i])) != leader:
            scores |= scored(resting, prompts, phases)
            resting = set()
        leader, *others = sorted(scores, key=lambda i: -fmean(scores[i]))
        caution = 1.0 if prompts == len(sequences) else EARLY_CAUTION
        kept = len(scores) if thorough or stage + 1 == len(stages) else max(3, len(scores) // 3)
        for place, i in enumerate([leader, *others]):
            behind = gap(scores[leader], scores[i])
            standings[i] = Standing(candidates[i], behind, place >= kept or is_clear(behind, floor, caution))
        unbeaten = [i for i in others if not standings[i].is_beaten]
        if prompts >= min(PROMPTS_FOR_A_TIE, len(sequences)):
            resting |= {i for i in unbeaten if _is_level(standings[i].behind, floor)}
        running = [leader, *(i for i in unbeaten if i not in resting)]
        if len(running) == 1:
            break
    return [standings[i] for i in range(len(candidates))]


def _deserves(phases: int, rivals: list[Standing], floor: float) -> bool:
    """More anchors narrow an interval only so far, so the dearest stages are for leads that are almost clear."""
    is_near = any(is_clear(rival.behind, 2 * floor, NEARLY) for rival in rivals)
    return len(rivals) < FINALISTS[phases] and (is_near or phases == min(FINALISTS))


def _is_level(behind: Estimate, floor: float) -> bool:
    """More prompts could make this no loss worth the name."""
    return behind.value < floor and (behind.margin or 0.0) < 2 * floor


def _stages(count: int, thorough: bool) -> list[tuple[int, int]]:
    """(prompts, anchor phases)."""
    sizes = [FIRST_PROMPTS * 2**i + thorough for i in range(3 + 3 * thorough)]
    stages = [(size, 1) for size in dict.fromkeys(min(size, count) for size in sizes)]
    return stages + [(count, phases) for phases in FINALISTS if thorough]
