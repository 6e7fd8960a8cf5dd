"""Taking a config away: the file, a loadable folder, and what serving it takes."""

import re
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import streamlit as st

from dflash_core.checkpoint.shards import is_gguf_name
from dflash_core.checkpoint.sources.allowed_paths import require_allowed_path
from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.config.config import Config
from dflash_core.engines.llamacpp import CONVERT, CONVERTED_TARGET
from dflash_core.engines.serving import EXPORTED
from dflash_core.errors import InputError
from dflash_core.finding import Finding, errors
from dflash_core.formatting import join_truncated, plural
from dflash_core.pair.export.destination import GGUF_WEIGHTS, Destination, Mark, loaded_stamps, read_mark
from dflash_core.pair.export.export import Exported, destination_for, write_export
from dflash_core.pair.export.layouts import Format, GgufType, format_warnings, formatted, require_expressible
from dflash_core.pair.pair import Pair
from dflash_core.parsing.jsonfile import to_text
from dflash_core.review.markdown import literal, review_markdown
from dflash_core.review.runnable import require_no_errors, require_weights
from dflash_core.review.servable import servable_name
from dflash_core.store.home import data_folder
from dflash_lens.app import session
from dflash_lens.app.tab import remembered, this_tab, write_address
from dflash_lens.app.widgets.components import download
from dflash_lens.app.widgets.memory_plan import serving_plan
from dflash_lens.app.widgets.text import caption, caution, showing_errors

FORMAT_LABELS = {
    Format.DFLASH: "Authors' layout (their package, vLLM, SGLang)",
    Format.SPECULATORS: "speculators (vLLM only)",
    Format.GGUF: "GGUF (llama.cpp)",
}
OWN_TYPE = "Its own"


def _usual_format(pair: Pair) -> Format:
    return Format.GGUF if pair.drafter.checkpoint.is_gguf or pair.target.checkpoint.is_gguf else Format.DFLASH


def _format_key(pair: Pair) -> str:
    """Pairs with a GGUF remember their format apart, since they start from another."""
    return "gguf_format" if _usual_format(pair) is Format.GGUF else "format"


def applied_file(pair: Pair, config: Config, findings: list[Finding], unapplied: list[str]) -> None:
    st.subheader("config.json as applied")
    titles, usual = FORMAT_LABELS.__getitem__, list(Format).index(_usual_format(pair))
    chosen = st.radio("Format", list(Format), usual, titles, horizontal=True, **remembered(_format_key(pair)))
    layout = Format(chosen or _usual_format(pair))
    with showing_errors():
        text = to_text(formatted(pair, config, layout))
        for warning in format_warnings(pair, config, layout):
            caution(warning)
        if layout is Format.GGUF:
            st.caption("A GGUF has no config.json. These keys go into the file that Export and serve writes.")
        if found := errors(findings):
            caution(f"This config still has {plural(len(found), 'error')}, listed above.")
        with st.container(horizontal=True):
            name = "metadata.json" if layout is Format.GGUF else "config.json"
            download(f"Download {name}", lambda: text, name, "application/json", primary=True)
            download(
                "Download the review", lambda: review_markdown(pair, config, findings), "review.md", "text/markdown"
            )
            is_edited = session.selection().config_id is not None
            st.button(
                "Reset",
                on_click=session.apply_config,
                args=(None,),
                disabled=not is_edited,
                icon=":material/undo:",
                help="Go to the generated config. The browser's Back undoes that.",
            )
        with st.container():
            if unapplied:
                caution(f"Not applied, and so in no download or export: your edits to {join_truncated(unapplied, 8)}.")
        if is_edited:
            st.caption("Saved. This page's address opens this very config, so it can be shared.")
        with st.container(key="applied_config"):
            st.code(text, language="json", height=360)


@dataclass
class Exporting:
    """A tab's exports of one drafter. The writing goes on in a thread, so that no click or change of page ends it."""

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


def export_panel(pair: Pair, config: Config, findings: list[Finding]) -> None:
    drafter, choices = pair.drafter.checkpoint, this_tab().choices
    state: Exporting = st.session_state.setdefault(f"exporting_{drafter.location}", Exporting())
    stem = re.sub(r"\.(safetensors|gguf)", "", drafter.name)
    usual = data_folder("exports") / re.sub(r"\W+", "-", stem).strip("-").lower()
    layout, written = Format(choices.get(_format_key(pair), _usual_format(pair))), f"exported_{drafter.location}"
    why = "Gets the config and a copy of the weights, in the format chosen below."
    text = st.text_input("Folder on the server", str(usual), help=why, **remembered(f"folder_{drafter.location}"))
    with st.container():
        kind = _chosen_gguf_type() if layout is Format.GGUF else None
    is_asked = st.button("Export", type="primary", key=f"export_{state.count}", disabled=state.is_busy)
    with st.container(), showing_errors():
        if is_asked:
            state.offered = state.writing = None
            require_weights(drafter)
            require_no_errors(findings, pair)
            require_expressible(pair, config, layout)
            if is_gguf_name((folder := _allowed(pasted_path(text))).name):
                raise InputError(f"Name a folder, not a file. A GGUF is written into it as {GGUF_WEIGHTS}.")
            state.offered = destination_for(pair, folder, overwrite=True)
        if state.offered and (not state.offered.names or _is_confirmed(state.offered, state.count)):
            require_no_errors(findings, pair)
            state.start(pair, config, state.offered, layout, kind)
            st.rerun()
        if state.writing and state.is_busy:
            _progress(state)
        elif state.writing:
            exported = state.writing.result()
            st.success(literal(exported.summary), icon=":material/check_circle:")
            if choices.get(written) != str(exported.before.folder):
                choices[written] = str(exported.before.folder)
                write_address()
    with showing_errors():
        _serving(pair, config, layout, [choices.get(written), text])


def _chosen_gguf_type() -> GgufType | None:
    why = "The type of its matrices. Its own leaves their values as they are."
    names = [OWN_TYPE, *(kind.value for kind in GgufType)]
    name = st.segmented_control(
        "GGUF type", names, default=OWN_TYPE, required=True, help=why, **remembered("gguf_type")
    )
    return None if name == OWN_TYPE else GgufType(name)


def _allowed(folder: Path) -> Path:
    if folder.resolve().parent != data_folder("exports").resolve():
        require_allowed_path(folder)
    return folder


def _is_confirmed(destination: Destination, count: int) -> bool:
    caution(destination.consequence)
    return st.button("Overwrite", key=f"overwrite_{count}_{destination.folder}_{destination.stamps}")


@st.fragment(run_every=0.5)
def _progress(state: Exporting) -> None:
    if not state.is_busy:
        st.rerun()
    stage, fraction = state.progress
    st.progress(fraction or 0.0, literal(stage))


def _export_in(text: str | None, pair: Pair) -> tuple[Path, Mark] | None:
    try:
        folder = _allowed(pasted_path(text or ""))
    except InputError:
        return None
    mark = read_mark(folder)
    return (folder, mark) if mark and mark.drafter == pair.drafter.checkpoint.location else None


def _serving(pair: Pair, config: Config, layout: Format, candidates: list[str | None]) -> None:
    """Show the plan and commands for the first folder in `candidates` that holds an export of this drafter."""
    st.subheader("Does it fit?")
    found = next(filter(None, (_export_in(text, pair) for text in candidates)), None)
    with st.container():
        if found:
            folder, mark = found
            was_layout, was_config = Format(mark.format), Config(mark.config, {})
            name = str(folder / GGUF_WEIGHTS if was_layout is Format.GGUF else folder)
            caption(f"The commands serve the export in {folder}: {FORMAT_LABELS[was_layout]}.")
            changes = {
                "the config": mark.config != config.document,
                "the format": was_layout is not layout,
                "the target": mark.target != pair.target.checkpoint.location,
                "what the folder holds": mark.stamps != loaded_stamps(folder),
            }
            if changed := [what for what, differs in changes.items() if differs]:
                caution(
                    f"Changed since that export: {' and '.join(changed)}. Export again to serve what is shown here."
                )
            config, layout = was_config, was_layout
        elif not session.selection().config_id and (own := servable_name(pair, config, layout)):
            name = own
            caption("The commands serve the drafter from where it is, with its own config.")
        else:
            name = EXPORTED
            caption(f"Nothing is exported yet. Once it is, its path takes the place of {EXPORTED} in the commands.")
        if layout is Format.GGUF and not pair.target.checkpoint.is_gguf:
            caption(f"llama.cpp needs the target as a GGUF too, in place of {CONVERTED_TARGET}. {CONVERT}")
    serving_plan(pair, config, name, layout)
