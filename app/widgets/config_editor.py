"""Changing a config. Every edit goes through a form, so that what was applied is what is shown and downloaded."""

import difflib
import hashlib
from typing import Any

import streamlit as st

from dflash_core.checkpoint.jsonfile import JsonFile, read_json
from dflash_core.pair.config import Config, Origin, Provenance, config_of_file
from dflash_core.pair.fields import FIELDS, SIZES
from dflash_core.pair.guesses import guesses
from dflash_core.pair.pair import Pair
from dflash_core.pair.spec import FULL, SLIDING
from dflash_core.units import shown
from dflash_lens.app import session
from dflash_lens.app.widgets.text import explained

HIDDEN = (
    "target_layer_ids", "mask_token_id", "block_size", "rope_theta", "sliding_window", "partial_rotary_factor",
    "rms_norm_eps", "max_position_embeddings",
)  # fmt: skip
CAUSALITY = {None: "By layer type", True: "Every layer causal", False: "No layer causal"}
MAX_TEXT = 100_000


def _version(config: Config) -> str:
    """In a widget's key, so that the widget starts afresh whenever the config changes."""
    return hashlib.sha256(config.text.encode()).hexdigest()[:8]


def _apply(config: Config) -> None:
    session.apply_config(config)
    st.rerun()


def form(config: Config) -> None:
    version = _version(config)
    with st.form(f"fields_{version}", border=False):
        typed = _text_fields(config, HIDDEN, version)
        kinds = config["layer_types"]
        left, right = st.columns(2)
        sliding = [i for i, kind in enumerate(kinds) if kind == SLIDING]
        picked = left.multiselect(
            "Sliding layers", range(len(kinds)), sliding, help=FIELDS["layer_types"].help, placeholder="None"
        )
        place = list(CAUSALITY).index(config["is_causal"])
        causal = right.selectbox("is_causal", list(CAUSALITY.values()), place, help=FIELDS["is_causal"].help)
        with st.expander("Sizes"):
            typed |= _text_fields(config, (*SIZES, "vocab_size", "num_target_layers"), version)
        if st.form_submit_button("Apply", type="primary", key="apply_form"):
            with explained():
                values = {name: _parsed(name, text) for name, text in typed.items() if text != _as_typed(config[name])}
                layers = (
                    config.with_values(values)["num_hidden_layers"] if "num_hidden_layers" in values else len(kinds)
                )
                if sorted(picked) != sliding or layers != len(kinds):
                    values["layer_types"] = [SLIDING if i in picked else FULL for i in range(layers)]
                    if not picked:
                        values.setdefault("sliding_window", None)
                if causal != CAUSALITY[config["is_causal"]]:
                    values["is_causal"] = next(value for value, text in CAUSALITY.items() if text == causal)
                _apply(config.with_values(values))


def _text_fields(config: Config, names: tuple[str, ...], version: str) -> dict[str, str]:
    columns = [column for _ in range(0, len(names), 4) for column in st.columns(4)]
    return {
        name: column.text_input(name, _as_typed(config[name]), help=FIELDS[name].help, key=f"{name}_{version}") or ""
        for column, name in zip(columns, names, strict=False)
    }


def _as_typed(value: Any) -> str:
    return "" if value is None else shown(value, MAX_TEXT).strip("[]")


def _parsed(name: str, text: str) -> Any:
    if name == "target_layer_ids":
        return text.strip(" []()").replace(",", " ").split() or None
    return None if text.strip().lower() in ("", "null", "none") else text


def raw_json(config: Config) -> None:
    version = _version(config)
    with st.form(f"json_{version}", border=False):
        text = st.text_area(
            "config.json", config.text, height=420, key=f"text_{version}", help="Edit it, or paste any config over it."
        )
        if st.form_submit_button("Apply", type="primary", key="apply_json"):
            with explained():
                _apply(config.with_document(_mentioning_quirks(read_json(text or "", "The text")).content))
    upload = st.file_uploader(
        "Or review a config file, in the authors' or the speculators format", key=f"file_{version}"
    )
    if upload and st.session_state.get("reviewed_upload") != upload.file_id:
        with explained():
            taken = config_of_file(_mentioning_quirks(read_json(upload.getvalue(), upload.name)))
            st.session_state.reviewed_upload = upload.file_id
            _apply(taken)


def _mentioning_quirks(file: JsonFile) -> JsonFile:
    if file.quirks:
        quirks = " and ".join(file.quirks)
        st.session_state.config_message = (
            f"{file.name} has {quirks}, which no engine parses. The download here is clean."
        )
    return file


def alternatives(pair: Pair, config: Config) -> None:
    ranked = {name: found for name, found in guesses(pair).items() if len(found) > 1}
    with st.expander("Other likely values, best first"):
        name = st.selectbox("Hidden field", sorted(ranked, key=lambda name: name != "target_layer_ids"))
        for place, guess in enumerate(ranked[name] if name else []):
            with st.container(horizontal=True, vertical_alignment="center", wrap=False):
                in_use = guess.value == config[name]
                if st.button("In use" if in_use else "Use", disabled=in_use, key=f"use_{name}_{place}", width=80):
                    _apply(config.with_values({name: guess.value}, {name: Provenance(Origin.GUESS, guess.reason)}))
                st.text(f"{shown(guess.value)}: {guess.reason}", width="stretch")


def difference(generated: Config, config: Config) -> None:
    lines = difflib.unified_diff(
        generated.text.splitlines(), config.text.splitlines(), "generated", "applied", lineterm="", n=2
    )
    if text := "\n".join(lines):
        st.code(text, language="diff")
    else:
        st.caption("This is the generated config, unchanged.")
