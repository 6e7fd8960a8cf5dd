"""A checkpoint's values by layer and part."""

import math
from collections.abc import Sequence

import plotly.graph_objects as go

from dflash_core.weights.rows import TensorReport
from dflash_lens.app.charts.style import DRAFTER, add_marks, figure, label

FIGURES = {
    "rms": "RMS",
    "largest": "Largest magnitude",
    "zero_share": "Share of zeros",
    "non_finite": "Non-finite values",
    "relative_change": "Relative change",
}
LOGARITHMIC = ("rms", "largest", "relative_change")
MOST_PARTS = 40
OUTSIDE = "outside"


def heat_map(rows: Sequence[TensorReport], name: str) -> go.Figure:
    """Where tensors share a cell, as experts do, it shows the highest. A cross marks non-finite values."""
    parts = list(dict.fromkeys(row.module for row in rows))[:MOST_PARTS]
    layers = sorted({row.layer for row in rows}, key=lambda layer: -1 if layer is None else layer)
    found: dict[tuple[str, int | None], float] = {}
    for row in rows:
        value = row.relative_change if name == "relative_change" else getattr(row.values, name, None)
        if value is not None:
            found[row.module, row.layer] = max(value, found.get((row.module, row.layer), 0))
    values = [[found.get((part, layer)) for layer in layers] for part in parts]
    least = min(filter(None, found.values()), default=1) / 10  # Where zero goes on a logarithmic scale.
    is_log = name in LOGARITHMIC
    colours = [[math.log10(v or least) if is_log and v is not None else v for v in row] for row in values]
    powers = list(range(-12, 13))

    def column(layer: int | None) -> str:
        return OUTSIDE if layer is None else str(layer)

    chart = figure(f"{FIGURES[name]}, by layer and part", x="Layer", height=120 + 24 * len(parts))
    chart.add_heatmap(
        x=list(map(column, layers)),
        y=list(map(label, parts)),
        z=colours,
        customdata=values,
        zmin=None if is_log else 0,
        zmax=None if is_log else max(found.values(), default=0) or 1,
        colorscale=[(0, "#f7e6d6"), (1, DRAFTER)],
        colorbar={"thickness": 12}
        | ({"tickvals": powers, "ticktext": [f"{10.0**p:g}" for p in powers]} if is_log else {}),
        xgap=1,
        ygap=1,
        hoverongaps=False,
        hovertemplate="%{y}, layer %{x}: %{customdata:.4g}<extra></extra>",
    )
    broken = [row for row in rows if row.values and row.values.non_finite and row.module in parts]
    crosses = [(column(row.layer), label(row.module)) for row in broken]
    look = {"symbol": "x", "color": "#c00000", "size": 11}
    add_marks(chart, "", crosses, look, hovertemplate="NaN or infinite values<extra></extra>", showlegend=False)
    return chart.update_xaxes(type="category").update_yaxes(type="category", autorange="reversed", showgrid=False)
