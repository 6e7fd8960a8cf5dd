"""A DFlash drafter against its target, and against the published drafters for that target."""

from collections.abc import Iterator

from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.scope import ANY_DRAFTER
from dflash_core.families.engines import (
    AUTHORS,
    PYTORCH_ENGINES,
    REVIEWED_ENGINES,
)
from dflash_core.families.rules.layers import IDS
from dflash_core.families.rules.rope import LONG_CONTEXT
from dflash_core.finding import NOTE, SILENT, WARNING, Finding
from dflash_core.formatting import format_value, plural
from dflash_core.target.layer_types import LINEAR


@rule(knows=REVIEWED_ENGINES)
def like_its_release(given: RuleInput) -> Iterator[Finding]:
    for name in dict.fromkeys(name for release in given.releases for name in release.settings):
        stating = [release for release in given.releases if name in release.settings]
        undecided = name in given.config.unreadable or (
            given.lacks(name) and name in ("mask_token_id", "target_layer_ids")
        )
        if undecided or name in given.measured or given.is_published(name):
            continue
        if name == "rope_scaling" and given.config[name] and stating[0].settings[name]:
            continue  # A partial source may leave out the scaling's finer keys.
        published = "; ".join(f"{release.name} has {format_value(release.settings[name])}" for release in stating)
        message = (
            f"The config has {format_value(given.config[name])}, but {published}. Its shapes and target are "
            "the same as these. "
            "Ignore this for a drafter that you trained yourself."
        )
        fix = {name: stating[0].settings[name]}
        if name in ("layer_types", "sliding_window"):
            fix = {key: stating[0].settings[key] for key in ("layer_types", "sliding_window")}
        value = stating[0].settings[name]
        yield Finding(
            WARNING, name, message, SILENT, fix=given.fix_for_ids(value) if name == IDS else fix, likelier=value
        )


@rule(knows=REVIEWED_ENGINES, understands=ANY_DRAFTER)
def float16(given: RuleInput) -> Iterator[Finding]:
    consequence = "Drafters overflow to NaN in float16, and then no draft is accepted. Serve in bfloat16 or float32."
    if given.target.dtype == "float16":
        message = "The target's dtype is float16, and the drafter inherits it."
        yield Finding(WARNING, "dtype", message, consequence, engines=PYTORCH_ENGINES)
    elif given.config["dtype"] == "float16" and not given.is_gguf:  # There it is only how the matrices are stored.
        message = "The drafter's dtype is float16."
        fix = {"dtype": "bfloat16"}
        yield Finding(WARNING, "dtype", message, consequence, fix=fix, engines=PYTORCH_ENGINES)


@rule(knows=REVIEWED_ENGINES, understands=ANY_DRAFTER)
def hybrid(given: RuleInput) -> Iterator[Finding]:
    if count := given.target.recurrent_layers:
        kind = "linear-attention layer" if LINEAR in given.target.layer_types else "Mamba layer"
        message = f"The target is a hybrid, with {plural(count, kind)}."
        consequence = "The authors' PyTorch path cannot roll these back. The servers can."
        yield Finding(
            NOTE, "layer_types", message, consequence, engines=(AUTHORS,), refused_by=(AUTHORS,), gist="a hybrid target"
        )


@rule(knows=REVIEWED_ENGINES)
def theta_like_the_target(given: RuleInput) -> Iterator[Finding]:
    theta, targets = given.config.values.get("rope_theta"), list(given.target.rope_thetas.values())
    if theta and targets and theta not in targets and "rope_theta" not in given.measured:
        message = f"Theta is {theta:g}; the target's is {targets[0]:g}."
        if given.is_published("rope_theta"):
            yield Finding(NOTE, "rope_theta", message, "The published release of these shapes differs in the same way.")
        else:
            yield Finding(WARNING, "rope_theta", message, LONG_CONTEXT, fix=given.likeliest_fix("rope_theta"))


@rule(knows=REVIEWED_ENGINES)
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
