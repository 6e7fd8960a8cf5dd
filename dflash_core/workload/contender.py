"""One way of drafting that a benchmark measures: a drafter under its config, the target's MTP head, or a lookup."""

from collections.abc import Sequence
from dataclasses import dataclass

from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.config.config import Config
from dflash_core.families.common.spec import USUAL_DRAFTS, Spec
from dflash_core.families.mtp.head import mtp_spec
from dflash_core.formatting import join_truncated
from dflash_core.pair.pair import ConfiguredPair, Pair
from dflash_core.store.facts import RunFacts
from dflash_core.target.target import Target
from dflash_core.workload.facts import BenchFacts
from dflash_core.workload.records import Variant
from dflash_core.workload.reporter import Reporter
from dflash_core.workload.request import BenchRequest, Method


@dataclass(frozen=True, eq=False)
class Contender:
    method: Method
    target: Target
    drafter: ConfiguredPair | None = None
    name: str = ""
    """Set where a run has several drafters."""

    @classmethod
    def of(cls, pair: Pair, config: Config) -> "Contender":
        return cls(Method(config.family.method), pair.target, ConfiguredPair(pair, config))

    @property
    def location(self) -> str | None:
        return self.drafter.pair.drafter.checkpoint.location if self.drafter else None

    @property
    def spec(self) -> Spec | None:
        """None for a method without a network."""
        if self.drafter:
            return self.drafter.config.spec
        return mtp_spec(self.target) if self.method.is_in_target else None

    @property
    def taps(self) -> tuple[int, ...]:
        return self.spec.target_layer_ids if self.spec else ()

    @property
    def usual_drafts(self) -> int:
        return self.drafter.config.stated.drafts if self.drafter else USUAL_DRAFTS

    @property
    def builds_trees(self) -> bool:
        return self.drafter is not None and self.drafter.config.family.builds_trees

    @property
    def rates_drafts(self) -> bool:
        return self.drafter is not None and bool(self.drafter.config["enable_confidence_head"])

    def min_confidence(self, request: BenchRequest) -> float:
        return request.min_confidence * self.rates_drafts

    def variants(self, request: BenchRequest) -> list[Variant]:
        """Its settings that are to be measured, one request at a time."""
        return [
            Variant(method=self.method, checkpoint=self.name, drafts=drafts, tree_budget=budget)
            for drafts in request.draft_lengths or [self.usual_drafts]
            for budget in [0, *request.tree_budgets * self.builds_trees]
        ]


def report_contenders(request: BenchRequest, contenders: Sequence[Contender], reporter: Reporter) -> None:
    """Record the first drafter's digest, and the config that each further one runs under."""
    drafters = [(each.name, *each.drafter) for each in contenders if each.drafter]
    for _, pair, _ in drafters[:1]:
        reporter.add_facts(RunFacts(drafter_sha256=checkpoint_digest(pair.drafter.checkpoint, reporter.stage)))
    others = [each for each in drafters if each[1].drafter.checkpoint.location != request.drafter]
    if others:
        configs = {pair.drafter.checkpoint.location: config.document for _, pair, config in others}
        reporter.add_facts(BenchFacts(ranked_configs=configs))
    if bare := [name for name, pair, config in others if not pair.drafter.config and config.document == request.config]:
        reporter.note(
            f"Having no config, these borrowed that of {drafters[0][0]}: {join_truncated(bare, 20)}. Any other ran "
            "under its own."
        )
    for _, pair, config in drafters:
        if len(contenders) > 1 and "target_layer_ids" in config.guessed:
            name, guessed = pair.drafter.checkpoint.name, join_truncated(config.guessed, 8)
            reporter.note(f"{name} ran on guesses ({guessed}), so it may do better once it is calibrated.")
