"""The base of RoPE, which DFlash's trainers take from the target."""

from collections.abc import Iterator

from dflash_core.families.common.rule_input import RuleInput, rule
from dflash_core.families.common.rules.rope import LONG_CONTEXT
from dflash_core.families.engine_names import FOUR_ENGINES
from dflash_core.finding import NOTE, WARNING, Finding


@rule(knows=FOUR_ENGINES)
def theta_like_the_target(given: RuleInput) -> Iterator[Finding]:
    theta, targets = given.config.values.get("rope_theta"), list(given.target.rope_thetas.values())
    if theta and targets and theta not in targets and "rope_theta" not in given.measured:
        message = f"Theta is {theta:g}; the target's is {targets[0]:g}."
        if given.is_published("rope_theta"):
            yield Finding(NOTE, "rope_theta", message, "The published release of these shapes differs in the same way.")
        else:
            yield Finding(WARNING, "rope_theta", message, LONG_CONTEXT, fix=given.likeliest_fix("rope_theta"))


@rule(knows=FOUR_ENGINES)
def theta_reaches_the_engine(given: RuleInput) -> Iterator[Finding]:
    places = given.config.places.get("rope_theta", {})
    if given.lacks("rope_theta"):
        message = "The config has no rope_theta, so transformers silently uses 10000."
        yield Finding(WARNING, "rope_theta", message, LONG_CONTEXT, fix=given.likeliest_fix("rope_theta"))
    elif list(places) == ["rope_parameters.rope_theta"]:
        fix = {"rope_theta": given.config["rope_theta"]}
        if given.config.document.get("rope_scaling"):
            message = "rope_scaling replaces rope_parameters whole, so its theta is lost and 10000 is used."
            yield Finding(WARNING, "rope_theta", message, LONG_CONTEXT, fix=fix)
        else:
            message = "Theta stands only inside rope_parameters."
            yield Finding(NOTE, "rope_theta", message, "These engines find it, but older converters do not.", fix=fix)
