"""One way of drafting that a benchmark measures: a drafter under its config, the target's MTP head, or a lookup."""

from dataclasses import dataclass

from dflash_core.config.config import Config
from dflash_core.families.common.spec import USUAL_DRAFTS, Spec
from dflash_core.families.mtp.head import mtp_spec
from dflash_core.pair.pair import ConfiguredPair, Pair
from dflash_core.target.target import Target
from dflash_core.workload.records import Variant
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
