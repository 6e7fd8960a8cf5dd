"""A review that also knows what reading the weights' values has shown."""

from dataclasses import replace

from dflash_core.checkpoint.value_faults import known_faults
from dflash_core.config.config import Config
from dflash_core.families.engines import LOADERS
from dflash_core.finding import Finding, worst_first
from dflash_core.pair.pair import Pair
from dflash_core.review.review import review_config


def review_with_values(pair: Pair, config: Config | None = None) -> list[Finding]:
    """Review `config`; without one, the drafter's own file as it stands, or else the generated config.

    No value is read here. An error that a job or an export has found in these very weights is a finding too.
    """
    findings = review_config(pair, config)
    for role, checkpoint in (("drafter", pair.drafter.checkpoint), ("target", pair.target.checkpoint)):
        findings += [
            replace(fault, engines=tuple(LOADERS), unseen_by=tuple(LOADERS), gist=f"the {role}'s values")
            for fault in known_faults(checkpoint)
        ]
    return worst_first(findings)
