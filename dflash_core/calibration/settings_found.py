"""What a calibration found of each setting, and what that may change in a config."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Any

from pydantic import BaseModel

from dflash_core.config.config import Config
from dflash_core.errors import InputError
from dflash_core.formatting import format_value, join_truncated
from dflash_core.origins import Origin, Provenance
from dflash_core.stats.intervals import Estimate
from dflash_core.target.layer_types import SLIDING

IDS = "target_layer_ids"
SEARCHED_SWITCHES = ("sample_from_anchor", "norm_before_residual", "norm_output")
SEARCHED_FIELDS = (
    IDS, "mask_token_id", "rope_theta", "rope_scaling", "partial_rotary_factor", "layer_types", "sliding_window",
    "is_causal", *SEARCHED_SWITCHES, "input_embedding_scale", "block_size",
)  # fmt: skip
MASK_FIELDS = ("layer_types", "sliding_window", "is_causal")
USUAL_WINDOW = 2048


class Certainty(StrEnum):
    MEASURED = "measured"
    TIED = "tied"
    UNDETERMINED = "not determined"
    RECOMMENDED = "recommended"
    """A choice, which these prompts or any others cannot settle."""


class SettingResult(BaseModel, frozen=True):
    field: str
    slot: int | None = None
    """For target_layer_ids, the position in that list."""
    value: Any
    certainty: Certainty
    equals: list[Any] = []
    beaten: list[Any] = []
    """The values that clearly lost to it."""
    runner_up: Any = None
    margin: Estimate | None = None
    """The lead over the runner-up on the held-out prompts, in nats a draft token, with its 95% interval."""
    remark: str = ""

    @property
    def name(self) -> str:
        return self.field if self.slot is None else f"{self.field}[{self.slot}]"

    @property
    def evidence(self) -> str:
        parts = (
            [f"ties with {join_truncated([format_value(value) for value in self.equals], 24)}"] if self.equals else []
        )
        if self.slot is not None and self.certainty is Certainty.UNDETERMINED:
            parts.insert(0, "a guess, the best estimate of these prompts")
        if self.margin and self.certainty is not Certainty.UNDETERMINED:
            parts.append(f"{self.margin.text('.4f')} nats over {format_value(self.runner_up)}")
        return "; ".join(filter(None, [*parts, self.remark]))


def searched_fields(config: Config) -> list[str]:
    """Those that this config's family has."""
    return [name for name in SEARCHED_FIELDS if name in config.stated.fields]


def protected_fields(config: Config) -> list[str]:
    """The fields that were stated, typed or measured. Only a value that clearly beats theirs replaces it."""
    return [name for name, source in config.origins.items() if not source.origin.is_unsure]


def applied(
    results: Sequence[SettingResult], config: Config, label: str = "", measured_on: dict[str, str] | None = None
) -> Config:
    """The config with these results. `label` is put before each evidence, and `measured_on` goes into each origin."""
    values, origins, protected = {}, {}, protected_fields(config)
    for field in dict.fromkeys(result.field for result in results):
        own = [result for result in results if result.field == field]
        if field == IDS and len(own) != len(config[IDS] or ()):
            raise InputError(f"This calibration is of {len(own)} taps, which is not what this config has.")
        now = [config[field] if r.slot is None else config[field][r.slot] for r in own]
        taken = [_should_apply(result, value, field in protected) for result, value in zip(own, now, strict=True)]
        new = [result.value if takes else value for result, value, takes in zip(own, now, taken, strict=True)]
        shift = _common_shift(own, now, new) if field == IDS and field in protected else 0
        new = [value + shift for value in now] if shift else new
        is_measured = all(r.certainty is Certainty.MEASURED and r.value == v for r, v in zip(own, new, strict=True))
        if not is_measured and (not any(taken) or (field in protected and new == now)):
            continue
        values[field] = new if field == IDS else new[0]
        evidence = f"{label}every id was one too {'low' if shift > 0 else 'high'}; " if shift else label
        evidence += "; ".join((f"{r.value}: " if r.slot is not None else "") + r.evidence for r in own)
        is_guess = any(r.certainty in (Certainty.UNDETERMINED, Certainty.RECOMMENDED) for r in own)
        origin = Origin.MEASURED if is_measured else Origin.GUESS if is_guess else Origin.TIED
        origins[field] = Provenance(origin, evidence, [] if is_measured else _alternatives(own, new))
    _make_window_consistent(results, config, values, origins)
    origins |= {
        n: replace(each, measured_on=measured_on) for n, each in origins.items() if each.origin.is_from_calibration
    }
    return config.with_values({name: value for name, value in values.items() if value != config[name]}, origins)


def _should_apply(result: SettingResult, present: Any, is_protected: bool) -> bool:
    if result.certainty is Certainty.UNDETERMINED:
        # For a tap, the best score is still a better guess than an even spacing. Any other field stays as it is.
        return result.slot is not None and not is_protected
    if result.field in MASK_FIELDS and present in result.equals:
        return False
    return not is_protected or present == result.value or present in result.beaten


def _common_shift(slots: list[SettingResult], stated: list[int], found: list[int]) -> int:
    """1 or -1 if the stated layer ids were all counted one off, as a wrong conversion leaves them. Else 0.

    Early slots tie with their neighbours, so they would keep their wrong ids. It takes two slots that clearly moved by
    the same one, and no slot that speaks against it.
    """
    moves = [new - old for old, new in zip(stated, found, strict=True) if new != old]
    if len(moves) < 2 or set(moves) not in ({1}, {-1}):
        return 0
    fits = all(old + moves[0] in (slot.value, *slot.equals) for slot, old in zip(slots, stated, strict=True))
    return moves[0] if fits else 0


def _alternatives(results: list[SettingResult], chosen: list[Any]) -> list[Any]:
    """The tied values. For target_layer_ids, each is a whole list that differs from the chosen one in one slot."""
    found = []
    for place, result in enumerate(results):
        for value in (value for value in (result.value, *result.equals) if value != chosen[place]):
            found.append(value if result.slot is None else [*chosen[:place], value, *chosen[place + 1 :]])
    return found


def _make_window_consistent(
    results: Sequence[SettingResult], config: Config, values: dict[str, Any], origins: dict[str, Provenance]
) -> None:
    """Give sliding layers a window, and do not record a window where no layer slides."""
    name, slides = "sliding_window", SLIDING in values.get("layer_types", config["layer_types"])
    if slides == (values.get(name) is None) and name in values:
        del values[name], origins[name]
    if slides and values.get(name, config[name]) is None:
        found = next((result for result in results if result.field == name and result.value), None)
        if found and found.certainty is not Certainty.UNDETERMINED:
            origin = Origin.MEASURED if found.certainty is Certainty.MEASURED else Origin.TIED
            values[name], origins[name] = found.value, Provenance(origin, found.evidence, found.equals)
        else:
            values[name] = found.value if found else USUAL_WINDOW
            origins[name] = Provenance(Origin.GUESS, "sliding layers need a window, and the prompts did not show which")
