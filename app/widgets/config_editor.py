"""Changing a config. An edit counts once it is applied, and until then nothing but the user discards it."""

import difflib
import json
from dataclasses import replace
from functools import partial
from typing import Any

import streamlit as st

from dflash_core.calibration.settings_found import SEARCHED_SWITCHES, searched_fields
from dflash_core.config.config import Config, config_of_file
from dflash_core.families.base.fields import SIZES
from dflash_core.families.base.generate import guesses
from dflash_core.families.base.guesses import Guess
from dflash_core.formatting import format_value
from dflash_core.origins import Origin, Provenance
from dflash_core.pair.pair import Pair
from dflash_core.parsing.dotted import with_edits
from dflash_core.parsing.jsonfile import JsonFile, read_json, to_text
from dflash_core.target.layer_types import FULL, SLIDING
from dflash_lens.app import session
from dflash_lens.app.tab import TOP
from dflash_lens.app.widgets.actions import action_callback
from dflash_lens.app.widgets.config_inputs import Inputs

HIDDEN = (
    "target_layer_ids", "mask_token_id", "block_size", "rope_theta", "sliding_window", "partial_rotary_factor",
    "rms_norm_eps", "max_position_embeddings",
)  # fmt: skip
CAUSALITY = {None: "By layer type", True: "Every layer causal", False: "No layer causal"}
TIED = "did as well as any other in calibration"
MAX_TEXT = 100_000


def form(config: Config) -> list[str]:
    """Returns the fields with edits that are not applied."""
    inputs, kinds, fields = Inputs("form"), config["layer_types"], config.stated.fields
    with st.container(key="config_fields"):
        _text_fields(config, HIDDEN, inputs)
        left, right = st.columns(2)
        sliding = inputs.widget("layer_types", [i for i, kind in enumerate(kinds) if kind == SLIDING])
        left.multiselect(
            "Sliding layers", range(len(kinds)), help=fields["layer_types"].help, placeholder="None", **sliding
        )
        if "is_causal" in fields:
            causal = inputs.widget("is_causal", CAUSALITY[config["is_causal"]])
            right.selectbox("is_causal", list(CAUSALITY.values()), help=fields["is_causal"].help, **causal)
        for name in (name for name in SEARCHED_SWITCHES if name in searched_fields(config)):
            st.checkbox(name, help=fields[name].help, **inputs.widget(name, bool(config[name])))
        with st.expander("Sizes"):
            _text_fields(config, (*SIZES, "vocab_size", "num_target_layers"), inputs)
    inputs.buttons(lambda: _apply_form(config, inputs))
    return list(inputs.edits())


def _apply_form(config: Config, inputs: Inputs) -> None:
    edits = inputs.edits()
    sliding, causal = edits.pop("layer_types", None), edits.pop("is_causal", None)
    values = {name: _parsed(name, edit) if isinstance(edit, str) else edit for name, edit in edits.items()}
    depth = len(config["layer_types"])
    layers = config.with_values(values)["num_hidden_layers"] if "num_hidden_layers" in values else depth
    if sliding is not None or layers != depth:
        sliding = inputs.applied["layer_types"] if sliding is None else sliding
        values["layer_types"] = [SLIDING if i in sliding else FULL for i in range(layers)]
        if not sliding:
            values.setdefault("sliding_window", None)
    if causal is not None:
        values["is_causal"] = next(value for value, text in CAUSALITY.items() if text == causal)
    session.apply_config(config.with_values(values))


def _text_fields(config: Config, names: tuple[str, ...], inputs: Inputs) -> None:
    names = tuple(name for name in names if name in config.stated.fields)
    columns = [column for _ in range(0, len(names), 4) for column in st.columns(4)]
    for column, name in zip(columns, names, strict=False):
        column.text_input(name, help=config.stated.fields[name].help, **inputs.widget(name, _as_typed(config[name])))


def _as_typed(value: Any) -> str:
    return "" if value is None else format_value(value, MAX_TEXT).strip("[]")


def _parsed(name: str, text: str) -> Any:
    if name == "target_layer_ids":
        return text.strip(" []()").replace(",", " ").split() or None
    return None if text.strip().lower() in ("", "null", "none") else text


def raw_json(config: Config) -> list[str]:
    """Returns a name for its edit, if it has one that is not applied."""
    inputs, name, text = Inputs("json"), "the JSON text", to_text(config.settings)
    why = "Edit it, or paste any config over it."
    st.text_area("config.json", height=420, help=why, **inputs.widget(name, text))
    if inputs.edits() and inputs.base(name) != text:
        st.caption("The config has changed since this edit began. Apply keeps both changes.")

    def apply() -> str | None:
        file = read_json(inputs.edits().get(name, text), "The text")
        edited = with_edits(config.settings, json.loads(inputs.base(name)), file.content)
        session.apply_config(config.with_document(edited))
        return _quirks(file)

    def review() -> str | None:
        if (upload := st.session_state.reviewed_file) is None:
            return None
        session.apply_config(config_of_file(file := read_json(upload.getvalue(), upload.name)))
        return _quirks(file)

    inputs.buttons(apply)
    title = "Or review a config file, in the authors' or the speculators format"
    st.file_uploader(title, key="reviewed_file", on_change=action_callback(inputs.place, review))
    return list(inputs.edits())


def _quirks(file: JsonFile) -> str | None:
    quirks = " and ".join(file.quirks)
    return f"Applied. {file.name} has {quirks}, which no engine parses; the download here is clean." if quirks else None


def alternatives(pair: Pair, config: Config) -> None:
    ranked = {name: found for name, found in guesses(pair.drafter, pair.target).items() if len(found) > 1}
    for tied, source in config.origins.items():
        if source.alternatives:
            equals = [Guess(value, TIED) for value in (config[tied], *source.alternatives)]
            ranked[tied] = equals + [g for g in ranked.get(tied, []) if all(g.value != e.value for e in equals)]
    with st.expander("Other likely values, best first"):
        name = st.selectbox("Hidden field", sorted(ranked, key=lambda name: name != "target_layer_ids"))
        for place, guess in enumerate(ranked[name] if name else []):
            with st.container(horizontal=True, vertical_alignment="center", wrap=False):
                in_use = guess.value == config[name]
                use = action_callback(TOP, partial(_use, config, name, guess))
                st.button("In use" if in_use else "Use", f"use_{name}_{place}", on_click=use, disabled=in_use, width=80)
                st.text(f"{format_value(guess.value)}: {guess.reason}", width="stretch")


def _use(config: Config, name: str, guess: Guess) -> None:
    source = Provenance(Origin.GUESS, guess.reason)
    if guess.reason == TIED:
        others = [value for value in (config[name], *config.origins[name].alternatives) if value != guess.value]
        source = replace(config.origins[name], evidence=TIED, alternatives=others)
    session.apply_config(config.with_values({name: guess.value}, {name: source}))


def difference(generated: Config, config: Config) -> None:
    lines = difflib.unified_diff(
        to_text(generated.settings).splitlines(),
        to_text(config.settings).splitlines(),
        "generated",
        "applied",
        lineterm="",
        n=2,
    )
    if text := "\n".join(lines):
        st.code(text, language="diff")
    else:
        st.caption("This is the generated config, unchanged.")
