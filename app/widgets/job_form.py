"""Inputs that the forms of all jobs share."""

from typing import Any, get_args

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from dflash_core.hardware.gpus import visible_gpus
from dflash_core.hardware.telemetry import busy_warning
from dflash_core.limits import MAX_NEW_TOKENS
from dflash_core.runs.request import DEFAULT_NEW_TOKENS, Dtype, ReasoningEffort
from dflash_lens.app.tab import remembered
from dflash_lens.app.widgets.text import caution

THINKING = {"As the chat template has it": None, "On": True, "Off": False}


def model_options(key: str, local: bool = True, without_gpus: str = "The fewest that fit") -> dict[str, Any]:
    """`local` is for jobs that load the model on this machine. `without_gpus` says what choosing none means."""
    first, effort, second, third = st.columns(4)
    why = "A drafter trained on answers without thinking drafts thinking poorly."
    options: dict[str, Any] = {
        "thinking": THINKING[first.selectbox("Thinking", THINKING, help=why, **remembered(f"{key}_thinking"))]
    }
    options["reasoning_effort"] = effort.selectbox(
        "Reasoning effort",
        (None, *get_args(ReasoningEffort)),
        format_func=lambda level: level or "As the chat template has it",
        help="For a target such as gpt-oss, whose chat template takes one.",
        **remembered(f"{key}_reasoning_effort"),
    )
    if local:
        why = "auto is bfloat16 on a GPU and float32 on a CPU; a server chooses for itself."
        options["dtype"] = second.selectbox("Dtype", get_args(Dtype), help=why, **remembered(f"{key}_dtype"))
        names = {gpu.index: f"{gpu.index}: {gpu.name}" for gpu in visible_gpus()}
        placeholder = without_gpus if names else "None found: it runs on the CPU"
        options["gpus"] = third.multiselect(
            "GPUs",
            names,
            None,
            names.__getitem__,
            placeholder=placeholder,
            disabled=not names,
            **remembered(f"{key}_gpus"),
        )
    return options


def answers_from_file_option(key: str) -> bool:
    why = "For a target larger than memory: one forward pass over the file's own answers. The figures are approximate."
    return st.checkbox("Take the answers from the file", help=why, **remembered(f"{key}_estimate"))


def warn_if_busy(gpus: list[int]) -> None:
    if warning := busy_warning(gpus):
        caution(warning)


def new_tokens_input(place: DeltaGenerator, key: str, least: int = 1) -> int:
    name = f"{key}_new_tokens"
    return place.number_input("New tokens, at most", least, MAX_NEW_TOKENS, DEFAULT_NEW_TOKENS, 16, **remembered(name))
