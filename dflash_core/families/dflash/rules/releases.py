"""The config against published drafters of the same shapes."""

from collections.abc import Iterator

from dflash_core.families.common.rule_input import RuleInput, rule
from dflash_core.families.engine_names import FOUR_ENGINES
from dflash_core.finding import SILENT, WARNING, Finding
from dflash_core.formatting import format_value


@rule(knows=FOUR_ENGINES)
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
        yield Finding(WARNING, name, message, SILENT, fix=fix)
