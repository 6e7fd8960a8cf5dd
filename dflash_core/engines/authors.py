"""The DFlash authors' own `dflash` package. Reviews judge a config for it; DFlash Lens does not run it."""

from dflash_core.engines.engine import Engine
from dflash_core.target.quantisation import TRANSFORMERS_METHODS


class Authors(Engine):
    name, label = "dflash", "Authors' package"
    review_label = "Authors' package (dflash 0.1.0)"
    quantisations = TRANSFORMERS_METHODS
