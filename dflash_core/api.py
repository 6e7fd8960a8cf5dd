"""The public Python API. Everything else in the package may change between releases."""

from dflash_core.config.config import Config
from dflash_core.errors import InputError, LensError
from dflash_core.finding import Finding
from dflash_core.pair.export.export import export_drafter
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import open_pair
from dflash_core.review.review import review_config

__all__ = [
    "Config",
    "Finding",
    "InputError",
    "LensError",
    "export_drafter",
    "generate_config",
    "open_pair",
    "review_config",
]
