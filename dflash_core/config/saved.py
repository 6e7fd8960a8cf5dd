"""Configs to and from the store, origins included."""

from dataclasses import asdict, dataclass, replace

from dflash_core.config.config import Config
from dflash_core.origins import Origin, Provenance
from dflash_core.store.configs import SavedConfig, load_config, save_config


@dataclass(frozen=True)
class Selection:
    """The pair and config that a user is looking at. A link needs nothing more to show the same."""

    drafter: str | None = None
    target: str | None = None
    bare: bool = False
    config_id: str | None = None


def save(selection: Selection, config: Config) -> Selection:
    origins = {name: asdict(provenance) for name, provenance in config.origins.items()}
    saved = SavedConfig(selection.drafter or "", selection.target or "", selection.bare, config.document, origins)
    return Selection(selection.drafter, selection.target, selection.bare, save_config(saved))


def restore(config_id: str) -> tuple[Selection, Config]:
    saved = load_config(config_id)
    origins = {
        name: replace(Provenance(**source), origin=Origin(source["origin"])) for name, source in saved.origins.items()
    }
    return Selection(saved.drafter, saved.target, saved.bare, config_id), Config(saved.document, origins)
