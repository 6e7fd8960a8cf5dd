"""What a calibration found. It is plain data, so that the dashboard can read it without torch."""

from enum import StrEnum
from typing import Any

from pydantic import BaseModel

from dflash_core.measure.intervals import Estimate
from dflash_core.pair.config import Config, Origin, Provenance
from dflash_core.units import shown, some

USEFUL_LENGTH = 1.5
"""Below this acceptance length, wrong settings can score better than the true ones, so no winner is believed."""
IDS = "target_layer_ids"


class Certainty(StrEnum):
    MEASURED = "measured"
    TIED = "tied"
    UNDETERMINED = "not determined"


class Result(BaseModel, frozen=True):
    field: str
    slot: int | None = None
    """For one of the layer ids."""
    value: Any
    certainty: Certainty
    equals: list[Any] = []
    runner_up: Any = None
    margin: Estimate | None = None
    """Over the runner-up, in nats a draft token, with its 95% interval over prompts."""
    remark: str = ""

    @property
    def name(self) -> str:
        return self.field if self.slot is None else f"{self.field}[{self.slot}]"

    @property
    def evidence(self) -> str:
        parts = [f"ties with {some([shown(value) for value in self.equals], 24)}"] if self.equals else []
        if self.margin and self.certainty is not Certainty.UNDETERMINED:
            parts.append(f"{self.margin.text('.4f')} nats over {shown(self.runner_up)}")
        return "; ".join(filter(None, [*parts, self.remark]))


class Calibration(BaseModel, frozen=True):
    values: dict[str, Any]
    """The winner. Empty, like `results`, if it drafts too poorly to be believed."""
    results: list[Result]
    before: Estimate
    after: Estimate
    """Acceptance length on the held-out prompts."""
    by_block_size: dict[int, Estimate]
    held_out_prompts: list[int]
    is_estimate: bool

    @property
    def is_trusted(self) -> bool:
        return self.after.value >= USEFUL_LENGTH

    @property
    def verdict(self) -> str:
        held_out = f"{len(self.held_out_prompts)} held-out prompts"
        estimate = " These are estimates: the answers came from the file, not from the target." * self.is_estimate
        if self.is_trusted:
            return f"On {held_out}, acceptance length goes from {self.before.text()} to {self.after.text()}.{estimate}"
        is_unsure = self.after.value + (self.after.margin or 0) >= USEFUL_LENGTH
        more = " So few prompts leave this unsure: more of them, or longer answers, may change it." * is_unsure
        return (
            "This drafter does not seem to be trained for this target or these prompts: even the best candidate has "
            f"an acceptance length of {self.after.text()} on {held_out}. The search's winner means nothing, so there "
            f"is no config. Try prompts like those that it was trained on, or the other thinking mode.{more}{estimate}"
        )

    def applied_to(self, config: Config) -> Config:
        """Only what was measured, or tied with a few equals, is marked as measured."""
        origins = {}
        for field in self.values:
            results = [result for result in self.results if result.field == field]
            label = "estimate; " * self.is_estimate
            evidence = label + "; ".join((f"{r.value}: " if r.slot is not None else "") + r.evidence for r in results)
            if results and all(result.certainty is not Certainty.UNDETERMINED for result in results):
                origins[field] = Provenance(Origin.MEASURED, evidence)
            elif self.values[field] != config[field]:
                origins[field] = Provenance(
                    Origin.GUESS, f"the best that calibration tried, but not determined: {evidence}"
                )
        changed = {field: value for field, value in self.values.items() if value != config[field]}
        if "layer_types" in origins:
            origins["use_sliding_window"] = Provenance(origins["layer_types"].origin, "follows layer_types")
        return config.with_values(changed, origins)
