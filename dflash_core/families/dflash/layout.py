"""The DFlash authors' config layout."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from dflash_core.families.base.layout import Layout, StatedConfig
from dflash_core.families.dflash.fields import FIELDS, D
from dflash_core.parsing.dotted import drop, find
from dflash_core.target.layer_types import FULL, SLIDING

FIRST_SLIDING_LAYER = 28  # Qwen3Config's default max_window_layers.


def _implied_masks(stated: StatedConfig) -> dict[str, Any]:
    """Masks that a file gives indirectly."""
    document, layers = stated.document, stated["num_hidden_layers"]
    implied: dict[str, Any] = {}
    if find(document, D + "use_swa") and SLIDING not in stated["layer_types"]:  # As vLLM reads it.
        implied = {"layer_types": [SLIDING] * layers, "is_causal": False}
    elif "layer_types" not in stated.values and stated["use_sliding_window"] and stated["sliding_window"]:
        first = stated.values.get("max_window_layers", FIRST_SLIDING_LAYER)
        implied = {"layer_types": [SLIDING if i >= first else FULL for i in range(layers)]}
    if document.get("model_type") == "muse_glimmer_assistant":  # Both servers key on this name.
        implied["is_causal"] = False
    return implied | {name: stated.values[name] for name in ("is_causal",) if name in stated.values}


class DFlashLayout(Layout):
    fields = FIELDS
    sections = ("dflash_config",)
    meaningful_absence: tuple[str, ...] = ("layer_types", "sliding_window", "is_causal", *Layout.meaningful_absence)

    def implied(self, stated: StatedConfig) -> dict[str, Any]:
        return _implied_masks(stated)

    def with_values(self, document: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(values.get("layer_types"), list):
            slides, document = SLIDING in values["layer_types"], deepcopy(document)
            values = {**values, "use_sliding_window": values.get("use_sliding_window", slides)}
            if not slides:
                drop(document, D + "use_swa")
        return super().with_values(document, values)


DFLASH_LAYOUT = DFlashLayout()
