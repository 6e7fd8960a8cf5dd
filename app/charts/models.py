"""Pictures of a model's build."""

from collections import Counter
from collections.abc import Sequence

import plotly.graph_objects as go

from dflash_core.checkpoint.table import Row
from dflash_core.describe.compare import Comparison
from dflash_core.formatting import human_count
from dflash_core.target.layer_types import FULL, LINEAR, MAMBA, SLIDING
from dflash_lens.app.charts.style import DRAFTER, NEUTRAL, TARGET, figure, label

MAX_TILES = 300
LAYER_STYLES = {
    FULL: (TARGET, "", 1.0),
    SLIDING: ("#6fb1ec", "/", 0.75),
    LINEAR: ("#a9c9e8", "", 0.5),
    MAMBA: ("#a9c9e8", "", 0.5),
}
SIDE_BY_SIDE = {
    "Heads and layers": {
        "num_attention_heads": "query heads",
        "num_key_value_heads": "KV heads",
        "num_hidden_layers": "layers",
    },
    "Dimensions": {"hidden_size": "hidden", "intermediate_size": "MLP", "head_dim": "head"},
    "Parameters": {
        "parameters": "in all",
        "attention parameters a layer": "attention,<br>a layer",
        "MLP parameters a layer": "MLP,<br>a layer",
    },
}


def parameter_treemap(rows: Sequence[Row], colour: str) -> go.Figure:
    """Parts of the model, each split into its folded tensors. Past the largest tiles, the rest stay in their part."""
    parts: Counter[str] = Counter()
    for row in rows:
        parts[row.part] += row.parameters or 0
    tiles = sorted((row for row in rows if row.parameters), key=lambda row: -(row.parameters or 0))[:MAX_TILES]
    names = [*parts, *(label(".".join(row.name.removesuffix(".weight").split(".")[-2:]).lstrip("*.")) for row in tiles)]
    values = [*parts.values(), *(row.parameters or 0 for row in tiles)]
    treemap = go.Treemap(
        ids=[*parts, *map(str, range(len(tiles)))],
        labels=names,
        parents=[""] * len(parts) + [row.part for row in tiles],
        values=values,
        text=[human_count(value) for value in values],
        hovertext=[*parts, *(label(row.name) for row in tiles)],
        branchvalues="total",
        texttemplate="%{label}<br>%{text} · %{percentRoot:.1%}",
        hovertemplate="%{hovertext}<br>%{value:,} parameters<extra></extra>",
        marker={"colors": [NEUTRAL] * len(parts) + [colour] * len(tiles), "pad": {"t": 24, "l": 3, "r": 3, "b": 3}},
        textfont={"color": "white"},
        pathbar={"visible": False},
    )
    return figure(height=340).add_trace(treemap).update_layout(margin={"l": 0, "r": 0, "t": 0, "b": 0})


def layer_stack(layer_types: Sequence[str], taps: Sequence[int], taps_label: str) -> go.Figure:
    stack = figure(x="Target layer, counted from 0", height=210)
    for kind in dict.fromkeys(layer_types):
        layers = [i for i, other in enumerate(layer_types) if other == kind]
        colour, pattern, height = LAYER_STYLES.get(kind, (NEUTRAL, ".", 0.35))
        name = label(kind.replace("_", " "))
        stack.add_bar(
            x=layers,
            y=[height] * len(layers),
            name=f"{name} ({len(layers)})",
            marker={"color": colour, "pattern": {"shape": pattern}},
            width=0.85,
            hovertemplate=f"layer %{{x}}: {name}<extra></extra>",
        )
    if taps:
        stack.add_scatter(
            x=list(taps),
            y=[1.2] * len(taps),
            text=[str(tap) for tap in taps],
            name=taps_label,
            mode="markers+text",
            textposition="top center",
            marker={"color": DRAFTER, "symbol": "triangle-down", "size": 14},
            hovertemplate="the drafter reads the output of layer %{x}<extra></extra>",
        )
    stack.update_xaxes(dtick=1 if len(layer_types) <= 12 else None)  # Plotly would label half layers.
    return stack.update_layout(barmode="overlay", showlegend=True).update_yaxes(visible=False, range=[0, 1.7])


def side_by_side(rows: Sequence[Comparison], other: str) -> dict[str, go.Figure]:
    """Pairs of bars, each pair on its own scale. A figure that is not one known number has no bar."""
    charts = {}
    for title, names in SIDE_BY_SIDE.items():
        pairs = {
            names[row.field]: [v if type(v) is int else None for v in (row.a, row.b)]
            for row in rows
            if row.field in names
        }
        chart = charts[title] = figure(title, height=250)
        written = human_count if title == "Parameters" else "{:,}".format
        for side, (name, colour) in enumerate(
            (("Drafter", DRAFTER), (other, TARGET if other == "Target" else NEUTRAL))
        ):
            chart.add_bar(
                y=list(pairs),
                x=[(both[side] or 0) / max(1, *(value or 0 for value in both)) for both in pairs.values()],
                text=["–" if (value := both[side]) is None else written(value) for both in pairs.values()],
                name=name,
                orientation="h",
                textposition="outside",
                marker={"color": colour, "pattern": {"shape": "/" if side else "", "fillmode": "overlay"}},
                hoverinfo="name+text",
            )
        chart.update_xaxes(visible=False, range=[0, 1.3]).update_yaxes(autorange="reversed", showgrid=False)
    return charts
