"""One raw record a request. Every figure that the product shows is derived from these."""

from collections.abc import Sequence

from pydantic import BaseModel

from dflash_core.formatting import plural
from dflash_core.limits import MAX_DRAFTS

PLAIN = "plain"
METHOD_LABELS = {
    PLAIN: "Plain",
    "dflash": "DFlash",
    "dspark": "DSpark",
    "mtp": "MTP",
    "eagle3": "EAGLE-3",
    "ngram": "n-gram",
}


class Variant(BaseModel, frozen=True, defer_build=True):
    """One way of decoding within a run."""

    method: str = PLAIN
    drafts: int = 0
    """Draft positions a step, which is the block size less one. 0 where a server does not say."""
    tree_budget: int = 0
    concurrency: int = 1
    checkpoint: str = ""
    """Set where a run ranks several drafters."""

    @property
    def is_baseline(self) -> bool:
        return self.method == PLAIN

    @property
    def baseline(self) -> "Variant":
        return Variant(concurrency=self.concurrency)

    @property
    def contender(self) -> str:
        """Name of the drafter or method, without its setting."""
        return self.checkpoint or METHOD_LABELS.get(self.method, self.method)

    @property
    def label(self) -> str:
        parts = [
            self.contender,
            plural(self.drafts, "draft") if self.drafts else "",
            f"tree of {self.tree_budget}" if self.tree_budget else "",
            f"{self.concurrency} at once" if self.concurrency > 1 else "",
        ]
        return ", ".join(filter(None, parts))


class Acceptance(BaseModel, frozen=True, defer_build=True):
    steps: int
    drafted: int
    accepted: int
    survived: list[int]
    """For each draft position, the number of steps that accepted every draft up to it."""
    by_step: list[int] | None = None

    @classmethod
    def of_steps(cls, accepted: Sequence[int], drafted: int, positions: int) -> "Acceptance":
        survived = [sum(count > position for count in accepted) for position in range(positions)]
        return cls(
            steps=len(accepted), drafted=drafted, accepted=sum(accepted), survived=survived, by_step=list(accepted)
        )

    @property
    def drafts(self) -> int:
        """Drafts a step, rounded up since a request's last steps may have fewer. 0 where a server does not say."""
        return -(-self.drafted // self.steps) if self.steps > 0 else 0

    def over_all_steps(self, decoded_tokens: int) -> "Acceptance":
        """Count the steps that had no drafts too, which servers leave out. `decoded_tokens` has no prefill's token."""
        steps = decoded_tokens - self.accepted
        return self.model_copy(update={"steps": steps, "by_step": None}) if steps > self.steps else self

    @property
    def is_possible(self) -> bool:
        """Whether any decoding could give these counts. `drafted` is 0 where a server does not say."""
        most = min(self.drafted or self.accepted, self.steps * MAX_DRAFTS)
        counts = (self.steps, self.drafted, self.accepted, *self.survived, *(self.by_step or ()))
        return min(counts) >= 0 and self.accepted <= most and max(self.survived, default=0) <= self.steps


class Failures(BaseModel, frozen=True, defer_build=True):
    """A pass's requests that gave no usable answer. They leave no record, so no figure includes them."""

    attempts: int = 0
    """Failed requests, counting each retry."""
    prompts: int = 0
    """Prompts that were left without an answer."""
    first_cause: str = ""


class Rejection(BaseModel, frozen=True, defer_build=True):
    """The first draft of a step that the target refused."""

    step: int
    """Its index among the verify steps."""
    offset: int
    """Where in the record's text the target's own token starts."""
    proposed: str
    wanted: str


class Record(BaseModel, frozen=True, defer_build=True):
    variant: Variant
    prompt: int
    """Its index in the run's prompts."""
    category: str
    prompt_tokens: int
    new_tokens: int
    token_ids: list[int] | None = None
    spans: list[tuple[str, bool]] = []
    """The text in pieces, each with whether it is made of accepted drafts."""
    started_s: float | None = None
    """Times are None in a replay, which measures none."""
    ttft_s: float | None = None
    total_s: float | None = None
    draft_s: float | None = None
    """What the drafter alone took for one step. Only the built-in engine can time that."""
    acceptance: Acceptance | None = None
    rejections: list[Rejection] | None = None
    """None where the engine does not tell its drafts, as no server does."""
    accepted_kinds: dict[str, int] = {}
    """The accepted drafts, counted by `token_kind`."""

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.spans)

    @property
    def per_token_s(self) -> float | None:
        if self.total_s is None or self.ttft_s is None or self.new_tokens < 2:
            return None
        return (self.total_s - self.ttft_s) / (self.new_tokens - 1)


class KeyFigures(BaseModel, frozen=True):
    """The main figures of one way of decoding. None means not measured. The names are keys of `bench --json`."""

    acceptance_length: float | None = None
    acceptance_rate: float | None = None
    tokens_per_s: float | None = None
    speedup: float | None = None
    baseline_tokens_per_s: float | None = None
    identical_outputs: bool | None = None
