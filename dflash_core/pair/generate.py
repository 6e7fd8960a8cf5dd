"""The generated config of a pair, and which of its measured origins hold for that pair."""

from dataclasses import replace

from dflash_core.config.config import Config
from dflash_core.families.base.generate import complete_config
from dflash_core.families.base.guesses import Release
from dflash_core.families.base.measured import DIGITS, WEIGHTS, holding_origins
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


def checked_config(pair: Pair, config: Config) -> Config:
    """The config as it stands for this pair: what was calibrated on other weights or another target is a guess."""
    return Config(config.document, holding_origins(config.origins, pair.drafter.checkpoint, pair.target))


def moved_to_weights(config: Config, sha256: str) -> Config:
    """For a file that we wrote with the same values, such as merged shards. `config` is a `checked_config`."""
    moved = {
        name: replace(source, measured_on=source.measured_on | {WEIGHTS: sha256[:DIGITS]})
        for name, source in config.origins.items()
        if source.measured_on
    }
    return Config(config.document, config.origins | moved)
