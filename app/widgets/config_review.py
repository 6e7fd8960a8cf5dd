"""A config's review: the findings with their fixes, and each field's origin."""

import streamlit as st

from dflash_core.config.config import Config, config_of_file
from dflash_core.families.engines import LOADERS
from dflash_core.finding import ANOTHER_TARGET, ERROR, NOTE, WARNING, Finding, errors
from dflash_core.formatting import format_value, join_truncated, plural
from dflash_core.origins import Origin
from dflash_core.pair.pair import Pair
from dflash_core.review.markdown import literal
from dflash_core.review.review import fixed, review_config
from dflash_lens.app import session
from dflash_lens.app.navigation import link_to
from dflash_lens.app.tab import TOP
from dflash_lens.app.widgets.actions import action_callback
from dflash_lens.app.widgets.text import caution, text_table

SEVERITY_STYLES = {
    ERROR: ("red", "error"),
    WARNING: ("yellow", "warning"),
    NOTE: ("gray", "info"),
    None: ("green", "check_circle"),
}
ORIGIN_STYLES = {
    Origin.GUESS: ("yellow", "help"),
    Origin.TIED: ("yellow", "equal"),
    Origin.EDITED: ("violet", "edit"),
    Origin.MEASURED: ("green", "straighten"),
    Origin.FILE: ("gray", "description"),
    Origin.TARGET: ("blue", "target"),
    Origin.WEIGHTS: ("orange", "bolt"),
}
FIRST = ("target_layer_ids", "mask_token_id")
ORIGIN_HELP = (
    "**weights**: proved by a tensor's shape. **target**: taken from the target's files. **file**: stated by the "
    "drafter's config. **guess**: a convention or a published release's value. **measured**: found by calibration. "
    "**tied**: one of several that calibration could not tell apart. **edited**: typed by you."
)


def _badge(style: tuple[str, str], text: str) -> str:
    return f":{style[0]}-badge[:material/{style[1]}: {text}]"


def own_file_notice(pair: Pair) -> None:
    """The generated config mends some faults of the drafter's own file, which engines would still meet."""
    file = pair.drafter.config
    if file is None or session.selection().config_id:
        return
    if found := errors(review_config(pair)):
        fields = join_truncated(list(dict.fromkeys(finding.field for finding in found)))
        caution(f"The drafter's own {file.name} has errors ({fields}). What follows is the generated config.")
        st.button("Review its own file as it stands", on_click=session.apply_config, args=(config_of_file(file),))


def finding_list(config: Config | None, findings: list[Finding]) -> None:
    """List the findings. Notes are folded away, except those that explain a verdict."""
    notes = [
        finding
        for finding in findings
        if finding.severity is NOTE and not (finding.refused_by or finding.unknown_to or finding.warning_for)
    ]
    for place, finding in enumerate(finding for finding in findings if finding not in notes):
        with st.container(border=True):
            _finding(config, finding, f"fix_{place}")
    with st.expander(plural(len(notes), "note")):
        for place, finding in enumerate(notes):
            _finding(config, finding, f"fix_note_{place}")


def _finding(config: Config | None, finding: Finding, key: str) -> None:
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        labels = ", ".join(LOADERS[engine].label for engine in finding.engines)
        engines = "" if finding.engines == tuple(LOADERS) else f" Concerns: {labels}."
        st.markdown(
            f"{_badge(SEVERITY_STYLES[finding.severity], finding.severity)} **{literal(finding.field)}** "
            f"{literal(finding.message)}  \n:small[:gray[{literal(finding.consequence + engines)}]]",
            width="stretch",
        )
        if finding.gist == ANOTHER_TARGET:
            link_to("Adapt", "Adapt it")
        if config and finding.fix:
            change = "; ".join(f"{name} = {format_value(value)}" for name, value in finding.fix.items())
            fix = action_callback(TOP, lambda: session.apply_config(fixed(config, finding)))
            st.button("Fix", f"{key}_{finding.field}", literal(f"Set {change}"), fix, icon=":material/build:")


def value_text(config: Config, name: str) -> str:
    return (
        format_value(config[name]).replace("_attention", "").replace('"', "")
        if name == "layer_types"
        else format_value(config[name])
    )


def field_table(config: Config) -> None:
    st.caption(ORIGIN_HELP)
    ordered = sorted(
        config.origins.items(), key=lambda item: (list(Origin).index(item[1].origin), item[0] not in FIRST)
    )
    rows = [
        {
            "Field": name,
            "Value": value_text(config, name),
            "Origin": _badge(ORIGIN_STYLES[source.origin], source.origin),
            "Evidence": source.evidence,
        }
        for name, source in ordered
    ]
    with st.container(height=440, border=False):
        text_table(rows, markup=["Origin"])
