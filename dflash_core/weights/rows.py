"""One tensor's row in a report of values."""

import math
from typing import Any, Self

from dflash_core.checkpoint.table import layer_of, part_of, pattern_of
from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.weights.changes import Change
from dflash_core.weights.statistics import Statistics

BARS = " ▁▂▃▄▅▆▇█"


class TensorReport(Change, frozen=True):
    name: str
    dtype: str
    shape: tuple[int, ...]
    layer: int | None
    module: str
    """Its name without the layer, which is its row in the heat map."""
    values: Statistics | None
    """None for a type that cannot be read."""

    @classmethod
    def of(cls, tensor: TensorInfo, values: Statistics | None, moved: Change) -> Self:
        name = tensor.usual_name
        before, _, after = pattern_of(name).removesuffix(".weight").partition("*.")
        is_apart = after and (part := part_of(name)) in ("vision", "audio", "MTP")
        return cls(
            name=tensor.name,
            dtype=tensor.dtype,
            shape=tensor.shape,
            layer=layer_of(name),
            module=f"{part}: {after}" if is_apart else after or before,
            values=values,
            **moved.model_dump(),
        )

    def as_json(self) -> dict[str, Any]:
        values = self.values.model_dump() if self.values else dict.fromkeys(Statistics.model_fields)
        return {"name": self.name} | self.model_dump(exclude={"values"}) | values


def cells(row: TensorReport) -> dict[str, str]:
    found = row.as_json()
    figures = {"Non-finite": ("non_finite", ","), "RMS": ("rms", ".4g"), "Min": ("min", ".4g"), "Max": ("max", ".4g")}
    figures |= {"Zeros": ("zero_share", ".1%"), "Change": ("relative_change", ".3%")}
    most = max(found["histogram"] or [1])
    return {
        "Tensor": row.name,
        **{title: "–" if found[key] is None else f"{found[key]:{spec}}" for title, (key, spec) in figures.items()},
        "Histogram": "".join(BARS[math.ceil(count / most * (len(BARS) - 1))] for count in found["histogram"] or ()),
    }
