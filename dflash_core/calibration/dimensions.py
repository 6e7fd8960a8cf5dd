"""The dimensions of the search: for each hidden setting, the candidate values to try beside the current best.

Candidates are listed likeliest first. If several tie, the earlier one is kept.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dflash_core.calibration.elimination import Candidate
from dflash_core.calibration.settings_found import SEARCHED_SWITCHES
from dflash_core.decode.rotary import STATIC_SCALINGS
from dflash_core.families.base.spec import Spec
from dflash_core.target.target import Target

THETAS = (10_000, 100_000, 500_000, 1_000_000, 5_000_000, 10_000_000)

# Leads under these, in nats, count as ties however steady they are. Unused tokens have almost the same embedding, and
# the drafter then prefers one of them a little by chance, on every prompt alike.
MIN_LEAD = 0.001
MIN_MASK_LEAD = 0.01


@dataclass(frozen=True)
class SearchDimension:
    field: str
    candidates: Callable[[Any], list[Candidate]]
    """Takes the best spec so far, which is of the family that the dimension was made for."""
    slot: int | None = None
    min_lead: float = MIN_LEAD


def candidates_for(field: str, values: Iterable[Any], spec: Spec) -> list[Candidate]:
    distinct = {repr(value): value for value in (*values, getattr(spec, field))}
    return [Candidate(value, replace(spec, **{field: value})) for value in distinct.values()]


def listed_values(field: str, values: Sequence[Any]) -> SearchDimension:
    return SearchDimension(field, partial(candidates_for, field, values))


def switch_dimensions(start: Spec) -> list[SearchDimension]:
    return [listed_values(name, [False, True]) for name in SEARCHED_SWITCHES if hasattr(start, name)]


def layer_dimensions(taps: int, layers: int) -> list[SearchDimension]:
    """One dimension for each slot of fc, over all target layers. The last slot matters most, so it is first."""

    def candidates(slot: int, spec: Spec) -> list[Candidate]:
        ids = spec.target_layer_ids
        return [Candidate(i, replace(spec, target_layer_ids=(*ids[:slot], i, *ids[slot + 1 :]))) for i in range(layers)]

    return [SearchDimension("target_layer_ids", partial(candidates, slot), slot) for slot in reversed(range(taps))]


def rope_dimensions(target: Target, start: Spec) -> list[SearchDimension]:
    scalings = [s for s in (start.rope_scaling, target.rope_scaling) if s and s["rope_type"] in STATIC_SCALINGS]
    factors = [factor for factor in (1, 0.5, 0.25, 0.75) if start.head_dim * factor % 2 == 0]
    return [
        listed_values("rope_theta", [start.rope_theta, *target.rope_thetas.values(), *THETAS]),
        listed_values("partial_rotary_factor", list(dict.fromkeys([*factors, start.partial_rotary_factor]))),
        *([listed_values("rope_scaling", [start.rope_scaling, None, *scalings])] if scalings else []),
    ]
