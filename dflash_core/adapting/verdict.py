"""What an adaptation recorded and found. It is plain data, so that the dashboard can read it without torch."""

from collections.abc import Sequence
from enum import StrEnum

from pydantic import BaseModel

from dflash_core.formatting import plural
from dflash_core.stats.intervals import Column, Estimate, difference_of_ratios, ratio
from dflash_core.stats.ranking import BY_DIFFERENCE
from dflash_core.store.facts import RunFacts

MAY_REFLECT = "It holds none of the prompts, but its weights were trained on them and may reflect them."
NO_SPEED = "Replay knows nothing of speed."


class Outcome(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    INCONCLUSIVE = "inconclusive"


class Lengths(BaseModel, frozen=True, defer_build=True):
    """For each group of like prompts, the tokens that its verify steps gave, and those steps."""

    tokens: list[int]
    steps: list[int]

    @property
    def columns(self) -> tuple[Column, Column]:
        return self.tokens, self.steps

    @property
    def estimate(self) -> Estimate:
        return (ratio(*self.columns) or Estimate(1, None)).within(1)

    def gain_over(self, other: "Lengths") -> Estimate:
        return difference_of_ratios(self.columns, other.columns) or Estimate(0, None)


class Point(BaseModel, frozen=True, defer_build=True):
    step: int
    seconds: float = 0
    """Of training, up to this step."""
    loss: float | None = None
    """The mean since the point before."""
    own: Lengths | None = None
    kept: Lengths | None = None
    """These two are on the prompts that choose the step, where the step was replayed."""


def best_point(points: Sequence[Point]) -> Point:
    """The highest. With kept prompts, a step that gains and does not clearly lose there beats any that does not."""
    start, *_ = replayed = [each for each in points if each.own]

    def rank(point: Point) -> tuple[bool, float]:
        assert point.own and start.own
        if not (point.kept and start.kept):
            return False, point.own.estimate.value
        holds = not BY_DIFFERENCE.is_behind(point.kept.gain_over(start.kept))
        return holds and point.own.gain_over(start.own).value > 0, point.own.estimate.value * point.kept.estimate.value

    return max(replayed, key=rank)


class Change(BaseModel, frozen=True, defer_build=True):
    """The parent and the chosen step, on the same prompts."""

    prompts: int
    before: Lengths
    after: Lengths

    @property
    def gain(self) -> Estimate:
        return self.after.gain_over(self.before)

    @property
    def outcome(self) -> Outcome:
        if BY_DIFFERENCE.is_ahead(self.gain):
            return Outcome.BETTER
        return Outcome.WORSE if BY_DIFFERENCE.is_behind(self.gain) else Outcome.INCONCLUSIVE

    @property
    def text(self) -> str:
        before, after = self.before.estimate.text(), self.after.estimate.text()
        return f"acceptance length goes from {before} to {after}, a change of {self.gain.text('+.2f')}"


class Adaptation(BaseModel, frozen=True, defer_build=True):
    step: int
    drafts: int
    own: Change
    others: Change | None
    are_others_kept: bool

    @property
    def outcome(self) -> Outcome:
        return self.own.outcome

    @property
    def kept_got_worse(self) -> bool:
        return self.are_others_kept and self.others is not None and self.others.outcome is Outcome.WORSE

    @property
    def verdict(self) -> str:
        prompts = f"{plural(self.own.prompts, 'prompt')} that adapting never saw"
        if self.step == 0:
            return (
                "Inconclusive: no step of training beat the drafter as it is, so there may be nothing to learn from "
                f"these prompts. On {prompts}, its acceptance length is {self.own.before.estimate.text()}."
            )
        more = " More prompts would settle it." if self.outcome is Outcome.INCONCLUSIVE else ""
        return f"{self.outcome.capitalize()}: on {prompts}, {self.own.text}.{more}"

    @property
    def cost(self) -> str:
        """What it lost elsewhere."""
        if self.others is None:
            return "What it lost on other prompts is unknown, since none were replayed. Name some to keep."
        name = "kept prompt" if self.are_others_kept else "built-in prompt"
        found = f"On {plural(self.others.prompts, name)}, which it was not trained on, {self.others.text}."
        if self.kept_got_worse:
            return f"{found} So the kept prompts got worse: give more of them, or train for fewer steps."
        return f"{found} To lose less, name prompts to keep." if self.others.outcome is Outcome.WORSE else found


class AdaptFacts(RunFacts, frozen=True):
    recipe: str = ""
    """Equal for runs that train alike, so that a later one goes on from an earlier one."""
    loss_name: str | None = None
    learning_rate: float | None = None
    saved_step: int | None = None
    """The step whose weights are in the run's folder."""
    is_trained: bool = False
    adaptation: Adaptation | None = None
    export_summary: str | None = None
    served: str | None = None
    """What an engine is pointed at, once it is exported."""
    commands: list[str] = []  # noqa: RUF012
    """Those that serve the export, or those of a hand-over."""
