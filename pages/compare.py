"""The drafter beside its target, or beside another drafter or config."""

import streamlit as st

from dflash_core.pair.compare import MUST_MATCH, Comparison, compare, figure_text, profile_of
from dflash_core.pair.profile import drafter_profile
from dflash_core.units import shown, some
from dflash_lens.app import session
from dflash_lens.app.charts.models import layer_stack
from dflash_lens.app.navigation import link_to
from dflash_lens.app.widgets.components import chart
from dflash_lens.app.widgets.text import caption, explained, problem, text_table


def mark(row: Comparison) -> str:
    if row.rule == "must match":
        return {
            True: ":red-badge[✗ must match]",
            False: ":green-badge[✓ must match]",
            None: ":gray-badge[? must match]",
        }[row.differs]
    if row.rule:
        return ":gray-badge[≠ may differ]" if row.differs else ":gray-badge[may differ]"
    return {True: ":orange-badge[≠ differs]", False: "same", None: "unknown"}[row.differs]


def show_rows(rows: list[Comparison], other: str) -> None:
    cells = [
        {"Figure": row.field, "Drafter": figure_text(row.a), other: figure_text(row.b), "Rule": mark(row)}
        | ({"Why": row.why} if row.why else {})
        for row in rows
    ]
    text_table(cells, markup=["Rule"])


st.title("Compare")
pair = session.require_pair()
config = session.current_config(pair) if pair.drafter.kind.drafts_blocks else None
drafter = drafter_profile(pair.drafter, config.stated if config else pair.drafter.stated)
with_target, with_other = st.tabs(["With its target", "With another drafter or config"])

with with_target:
    rows = compare(drafter, session.profile_of_target(pair.target))
    taps = (config["target_layer_ids"] if config else None) or []
    wrong = [
        f"{row.field} ({figure_text(row.a)} against {figure_text(row.b)})"
        for row in rows
        if row.differs and row.field in MUST_MATCH
    ]
    if outside := [tap for tap in taps if not 0 <= tap < pair.target.num_hidden_layers]:
        wrong.append(f"tapped layers {shown(outside)}, which the target does not have")
    if wrong:
        problem(f"This drafter does not fit this target: {some(wrong)}.")
    else:
        st.success(
            "The sizes that must match do. The drafter's heads, MLP and depth are its own.",
            icon=":material/check_circle:",
        )
    source = config.origins.get("target_layer_ids") if config else None
    chart(layer_stack(pair.target.layer_types, taps, f"tapped ({source.origin})" if source else "tapped"), "stack")
    if config:
        guessed = [name for name in config.guessed if name in {"target_layer_ids", *(row.field for row in rows)}]
        if guessed:
            caption(f"For the drafter these are guesses, since no shape shows them: {some(guessed, 10)}.")
    show_rows(rows, "Target")

with with_other:
    location = st.text_input(
        "Reference drafter or config",
        help="A path or Hub id: a published drafter, another checkpoint, or a config.json.",
    )
    if location:
        with explained():
            rows = compare(drafter, profile_of(session.checkpoint_at(location)))
            differing = [row.field for row in rows if row.differs]
            caption(
                f"They differ in {some(differing, 30)}." if differing else "They agree in all that their files show."
            )
            show_rows(rows, "Reference")
link_to("Config", "Next: review the config")
