"""The generated config of a pair."""

from dflash_core.config.config import Config
from dflash_core.families.common.generate import complete_config
from dflash_core.families.common.releases import Release
from dflash_core.formatting import format_value
from dflash_core.origins import Origin
from dflash_core.pair.pair import Pair


def generate_config(pair: Pair, *, releases: tuple[Release, ...] | None = None) -> Config:
    """A complete config with every value's origin. `releases` replaces the published drafters that guesses draw on."""
    return Config(*complete_config(pair.drafter, pair.target, releases))


def corrections(pair: Pair, config: Config) -> list[str]:
    """Where the weights overruled the drafter's own config, in words."""
    stated = pair.drafter.stated.values if pair.drafter.stated else {}
    return [
        f"{name} is {format_value(config[name])}: {provenance.evidence}."
        for name, provenance in config.origins.items()
        if provenance.origin is Origin.WEIGHTS and stated.get(name, config[name]) != config[name]
    ]
