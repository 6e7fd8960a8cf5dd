"""The one list of the families that have a config. An MTP head's settings are its target's: it has `mtp/`."""

from typing import Any

from dflash_core.families.base.family import Family
from dflash_core.families.base.layout import StatedConfig
from dflash_core.families.dflash.family import DFlash
from dflash_core.families.dspark.family import DSpark
from dflash_core.families.eagle3.family import Eagle3
from dflash_core.families.gemma4_dspark.family import Gemma4DSpark
from dflash_core.families.kind import Kind, kind_of_config

FAMILIES: list[Family] = [DFlash(), DSpark(), Gemma4DSpark(), Eagle3()]


def family_of(kind: Kind) -> Family:
    """Variants that are not modelled add to DFlash, so its tables and rules cover as much of them as is known."""
    return next((family for family in FAMILIES if kind in family.kinds), FAMILIES[0])


def family_of_config(document: dict[str, Any]) -> Family:
    return family_of(kind_of_config(document))


def stated_config(document: dict[str, Any]) -> StatedConfig:
    """A config of any family, in any trainer's layout."""
    return family_of_config(document).read(document)
