"""The drafter beside its target, or beside another drafter or config."""

import streamlit as st

from dflash_core.checkpoint.digest import checkpoint_digest, known_checkpoint_digest
from dflash_core.describe.compare import (
    MUST_MATCH,
    Comparison,
    compare,
    figure_text,
    files_summary,
    profile_of,
    settings_summary,
)
from dflash_core.describe.profile import drafter_profile
from dflash_core.families.reading import read_drafter
from dflash_core.formatting import format_value, join_truncated
from dflash_core.pair.pair import Pair
from dflash_core.store import library
from dflash_core.target.target import read_target
from dflash_lens.app import session
from dflash_lens.app.charts.models import layer_stack, side_by_side
from dflash_lens.app.navigation import link_to
from dflash_lens.app.tab import remembered, set_widget
from dflash_lens.app.widgets.components import chart
from dflash_lens.app.widgets.text import caption, problem, progress_bar, remark, showing_errors, text_table
from dflash_lens.app.widgets.weights_panel import values_section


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


def show_figures(rows: list[Comparison], other: str) -> None:
    for column, (title, figure) in zip(st.columns(3), side_by_side(rows, other).items(), strict=False):
        with column:
            chart(figure, f"{other}_{title}", repr(rows))
    cells = [
        {"Figure": row.field, "Drafter": row.texts[0], other: row.texts[1], "Rule": mark(row)}
        | ({"Why": row.why} if row.why else {})
        for row in rows
    ]
    text_table(cells, markup=["Rule"])


def beside_its_target(pair: Pair) -> None:
    rows = compare(drafter, session.profile_of_target(pair.target))
    taps = (config["target_layer_ids"] if config else None) or []
    wrong = [
        f"{row.field} ({figure_text(row.a)} against {figure_text(row.b)})"
        for row in rows
        if row.differs and row.field in MUST_MATCH
    ]
    if outside := [tap for tap in taps if not 0 <= tap < pair.target.num_hidden_layers]:
        wrong.append(f"tapped layers {format_value(outside)}, which the target does not have")
    if wrong:
        problem(f"This drafter does not fit this target: {join_truncated(wrong)}.")
    else:
        st.success(
            "Hidden size and vocabulary match. The drafter's heads, MLP and depth are its own.",
            icon=":material/check_circle:",
        )
    source = config.origins.get("target_layer_ids") if config else None
    chart(layer_stack(pair.target.layer_types, taps, f"tapped ({source.origin})" if source else "tapped"), "stack")
    if config:
        guessed = [name for name in config.guessed if name in {"target_layer_ids", *(row.field for row in rows)}]
        if guessed:
            caption(f"For the drafter these are guesses, since no shape shows them: {join_truncated(guessed, 10)}.")
    show_figures(rows, "Target")


def chosen_reference() -> str | None:
    """The reference from the library or the typed one, whichever was changed last."""
    names = {entry.location: session.label(entry.location) for entry in library.library()}
    names.pop(own.location, None)
    left, right = st.columns(2)
    picked = left.selectbox(
        "From the library",
        names,
        None,
        names.__getitem__,
        placeholder="Choose one" if names else "The library has no other",
        on_change=set_widget,
        args=("reference", ""),
        **remembered("library_reference"),
    )
    typed = right.text_input(
        "Reference drafter or config",
        help="A path or Hub id: a published drafter, another checkpoint, or a config.json.",
        on_change=set_widget,
        args=("library_reference", None),
        **remembered("reference"),
    )
    return typed.strip() or picked


def beside_another(location: str) -> None:
    other = session.checkpoint_at(location)
    rows = compare(drafter, profile_of(other))
    if session.add_to_library(location):
        st.rerun()  # Both labels must know of the other, in case they are namesakes.
    remark(f"{own.name} beside {other.name}. {settings_summary(rows)} {files_summary(own, other) or ''}")
    is_here = all(each.files.local_folder and not each.why_unrunnable for each in (own, other))
    if is_here and not all(map(known_checkpoint_digest, (own, other))) and st.button("Compare their SHA-256"):
        for each in (own, other):
            checkpoint_digest(each, progress_bar())
        st.rerun()
    if own.headers and other.headers:
        values_section(own, other)
    show_figures(rows, "Reference")


def target_beside_another(pair: Pair) -> None:
    why = "A fine-tune or a later release has the same shapes. The more the tapped layers moved, the less is accepted."
    if location := st.text_input("Another target", help=why, **remembered("other_target")).strip():
        taps = (config["target_layer_ids"] if config else None) or []
        caption(f"The weights of the tapped layers, {format_value(taps)}." if taps else "All their weights.")
        values_section(pair.target.checkpoint, read_target(session.checkpoint_at(location)).checkpoint, taps)


st.title("Compare")
if not (location := session.selection().drafter):
    session.require_pair()
own, pair = session.checkpoint_at(location or ""), session.current_pair()
files = pair.drafter if pair else read_drafter(own, bare=session.selection().bare)
config = session.current_config(pair) if pair and files.kind.has_config else None
drafter = drafter_profile(files, config)
titles = ["With its target", "With another drafter or config", *(["Its target with another"] if pair else [])]
key = remembered(f"compare_tab_{bool(pair)}")["key"]
with_target, with_other, *of_targets = st.tabs(titles, default=titles[not pair], key=key, on_change="rerun")
with with_target:
    if pair:
        beside_its_target(pair)
    else:
        st.info("Choose a target on the Models page to set the drafter beside it.")
with with_other, showing_errors():
    if reference := chosen_reference():
        beside_another(reference)
if pair:
    with of_targets[0], showing_errors():
        target_beside_another(pair)
link_to("Config", "Next: review the config")
