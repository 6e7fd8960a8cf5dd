"""Exporting a folder that engines load, and the commands that serve it."""

import re
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import streamlit as st

from dflash_core.checkpoint.digest import present_digest
from dflash_core.checkpoint.file_names import is_gguf_name
from dflash_core.checkpoint.sources.allowed_paths import require_export_path
from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.checkpoint.stamps import version_of
from dflash_core.config.config import Config
from dflash_core.engines.serving import EXPORTED
from dflash_core.errors import InputError
from dflash_core.export.destination import Destination
from dflash_core.export.export import Exported, destination_for, write_export
from dflash_core.export.layouts import Format, GgufType, require_expressible
from dflash_core.export.servable import servable_name
from dflash_core.finding import Finding
from dflash_core.formatting import join_truncated
from dflash_core.pair.export_mark import GGUF_WEIGHTS, Mark, read_mark
from dflash_core.pair.pair import Pair
from dflash_core.review.markdown import literal
from dflash_core.review.runnable import require_no_errors, require_weights
from dflash_core.runs.contender import Contender
from dflash_core.store.home import EXPORTS, data_folder
from dflash_lens.app import session
from dflash_lens.app.file_route import link_to_file
from dflash_lens.app.navigation import route
from dflash_lens.app.tab import pick_one, remembered, this_tab, write_address
from dflash_lens.app.widgets.config_export import FORMAT_LABELS, chosen_format
from dflash_lens.app.widgets.memory_plan import serving_plan
from dflash_lens.app.widgets.text import caption, caution, showing_errors

OWN_TYPE = "Its own"


@dataclass
class Exporting:
    """A tab's exports of one drafter. The writing goes on in a thread, so that no click or change of page ends it."""

    asked: object = None
    """What the form showed at the last click on Export. The next two hold only while it still shows that."""
    offered: Destination | None = None
    """What the Overwrite button was offered for."""
    writing: Future[Exported] | None = None
    progress: tuple[str, float | None] = ("Exporting", None)
    count: int = 0
    """Part of the buttons' keys, so that the second click of a double click finds no button."""

    @property
    def is_busy(self) -> bool:
        return self.writing is not None and not self.writing.done()

    def start(
        self, pair: Pair, config: Config, destination: Destination, layout: Format, kind: GgufType | None
    ) -> None:
        def report(stage: str, fraction: float | None) -> None:
            self.progress = (stage, fraction)

        self.offered, self.count = None, self.count + 1
        self.writing = ThreadPoolExecutor(1).submit(
            write_export, pair, config, destination, layout, report, gguf_type=kind
        )


def usual_folder(name: str) -> Path:
    stem = re.sub(r"\.(safetensors|gguf|pth|pt|bin|ckpt)\b", "", name)
    return data_folder(EXPORTS) / (re.sub(r"\W+", "-", stem).strip("-").lower() or "drafter")


def export_panel(pair: Pair, config: Config, findings: list[Finding], unapplied: list[str]) -> None:
    """`unapplied` names the edits that were typed and are not in `config`."""
    drafter, choices, layout = pair.drafter.checkpoint, this_tab().choices, chosen_format(pair)
    state: Exporting = st.session_state.setdefault(f"exporting_{drafter.location}", Exporting())
    why = "Gets the config and a copy of the weights, in the format chosen below."
    usual, written = str(usual_folder(drafter.name)), f"exported_{drafter.location}"
    text = st.text_input("Folder on the server", usual, help=why, **remembered(f"folder_{drafter.location}"))
    with st.container():
        kind = _chosen_gguf_type() if layout is Format.GGUF else None
        if unapplied:
            caution(f"Apply or discard your edits to {join_truncated(unapplied, 8)} first: no export would have them.")
    shown = (text, layout, kind, config.document, version_of(drafter), pair.target.checkpoint.location, unapplied)
    if state.asked != shown and not state.is_busy:
        state.offered = state.writing = None
    is_asked = st.button(
        "Export", type="primary", key=f"export_{state.count}", disabled=state.is_busy or bool(unapplied)
    )
    with st.container(), showing_errors():
        if is_asked and not unapplied:
            state.asked, state.offered, state.writing = shown, None, None
            state.offered = _destination(pair, config, findings, layout, text)
        if state.offered and (not state.offered.names or _is_confirmed(state.offered, pair, state.count)):
            state.start(pair, config, state.offered, layout, kind)
            st.rerun()
        if state.writing and state.is_busy:
            _progress(state)
        elif state.writing:
            folder = (exported := state.writing.result()).before.folder
            if (mark := read_mark(folder)) and not _changes(folder, mark, pair, config, layout):
                st.success(literal(exported.summary), icon=":material/check_circle:")
            if choices.get(written) != str(folder):
                choices[written] = str(folder)
                write_address()
    with showing_errors():
        _serving(pair, config, layout, [text, choices.get(written)])


def _destination(pair: Pair, config: Config, findings: list[Finding], layout: Format, text: str) -> Destination:
    require_weights(pair.drafter.checkpoint)
    require_no_errors(findings, pair)
    require_expressible(pair, config, layout)
    require_export_path(folder := pasted_path(text))
    if is_gguf_name(folder.name):
        raise InputError(f"Name a folder, not a file. A GGUF is written into it as {GGUF_WEIGHTS}.")
    return destination_for(pair, folder, overwrite=True)


def _chosen_gguf_type() -> GgufType | None:
    why = "The type of its matrices. Its own leaves their values as they are."
    names = [OWN_TYPE, *(kind.value for kind in GgufType)]
    name = pick_one("GGUF type", names, OWN_TYPE, "gguf_type", why)
    return None if name == OWN_TYPE else GgufType(name)


def _is_confirmed(destination: Destination, pair: Pair, count: int) -> bool:
    caution(destination.consequence(pair.drafter.checkpoint))
    return st.button("Overwrite", key=f"overwrite_{count}_{destination.folder}_{destination.stamps}")


@st.fragment(run_every=0.5)
def _progress(state: Exporting) -> None:
    if not state.is_busy:
        st.rerun()
    stage, fraction = state.progress
    st.progress(fraction or 0.0, literal(stage))


def _export_in(text: str | None, pair: Pair) -> tuple[Path, Mark] | None:
    try:
        require_export_path(folder := pasted_path(text or ""))
    except InputError:
        return None
    mark = read_mark(folder)
    return (folder, mark) if mark and mark.drafter == pair.drafter.checkpoint.location else None


def _changes(folder: Path, mark: Mark, pair: Pair, config: Config, layout: Format) -> list[str]:
    """How an export differs from what exporting now would write."""
    differs = {
        "the config": mark.config != config.document,
        "the format": Format(mark.format) is not layout,
        "the target": mark.target != pair.target.checkpoint.location,
        "the drafter's weights": present_digest(pair.drafter.checkpoint) not in (None, mark.drafter_sha256),
        "what the folder holds": not mark.describes(folder),
    }
    return [what for what, has_changed in differs.items() if has_changed]


def _serving(pair: Pair, config: Config, layout: Format, candidates: list[str | None]) -> None:
    """Show the plan and commands for the first folder in `candidates` that holds an export of this drafter."""
    found = next(filter(None, (_export_in(text, pair) for text in candidates)), None)
    with st.container():
        if found and Format(found[1].format) is Format.GGUF and found[1].describes(found[0]):
            link = route(link_to_file(found[0] / GGUF_WEIGHTS, f"{found[0].name}.gguf"))
            st.link_button("Download the GGUF", link, icon=":material/download:")
    st.subheader("Does it fit?")
    with st.container():
        if found:
            folder, mark = found
            caption(f"The commands serve the export in {folder}: {FORMAT_LABELS[Format(mark.format)]}.")
            if not mark.files:
                caution("That export did not record its weights, so they cannot be checked. Export again to be sure.")
            elif changed := _changes(folder, mark, pair, config, layout):
                caution(
                    f"Changed since that export: {' and '.join(changed)}. Export again to serve what is shown here."
                )
            config, layout = Config(mark.config, {}), Format(mark.format)
            name = str(folder / GGUF_WEIGHTS if layout is Format.GGUF else folder)
        elif not session.selection().config_id and (own := servable_name(pair, config, layout)):
            name = own
            caption("The commands serve the drafter from where it is, with its own config.")
        else:
            name = EXPORTED
            caption("Nothing is exported yet.")
    serving_plan(Contender.of(pair, config), name, layout)
