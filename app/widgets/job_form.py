"""Inputs that benchmarks and calibrations share."""

from typing import Any, get_args

import streamlit as st

from dflash_core.formatting import plural
from dflash_core.jobs.kinds.benchmark import default_prompts
from dflash_core.measure.gpus import visible_gpus
from dflash_core.measure.telemetry import busy_warning
from dflash_core.pair.examples import DEMO_CAVEAT, is_demo
from dflash_core.pair.pair import Pair
from dflash_core.store.tab_state import keep_tab_state, load_tab_state
from dflash_core.workload.prompts import Prompt, read_prompts, user_prompt
from dflash_core.workload.request import Dtype
from dflash_lens.app.tab import remembered, this_tab
from dflash_lens.app.widgets.text import caption, caution

THINKING = {"As the chat template has it": None, "On": True, "Off": False}


def prompts_input(pair: Pair | None, key: str) -> list[Prompt]:
    """Raises InputError for a file that cannot be read."""
    demo = pair is not None and is_demo(pair.drafter.checkpoint)
    shipped = "The demo's own" if demo else "Built-in set"
    source = st.segmented_control(
        "Prompts", [shipped, "A file", "Typed"], default=shipped, required=True, **remembered(f"{key}_{demo}")
    )
    if source == "A file":
        prompts = _prompts_file(f"{key}_file")
    elif source == "Typed":
        text = st.text_area("One prompt a line", **remembered(f"{key}_text"))
        prompts = [user_prompt(line.strip()) for line in text.split("\n") if line.strip()]
    else:
        prompts = default_prompts(pair)
    categories = ", ".join(list(dict.fromkeys(prompt.category for prompt in prompts))[:12])
    held_out = " They were held out of its training." if demo and source == shipped else ""
    caption(
        (f"{plural(len(prompts), 'prompt')}: {categories}.{held_out} " if prompts else "")
        + (DEMO_CAVEAT if demo else "")
    )
    return prompts


def _prompts_file(key: str) -> list[Prompt]:
    """Streamlit forgets an upload with its page, so a copy is kept with the tab's state."""
    choices = this_tab().choices

    def keep() -> None:
        file = st.session_state[key]
        choices[f"kept_{key}"] = file and [file.name, keep_tab_state(file.getvalue())]

    forms = "JSON Lines, JSON, CSV or text, with a prompt, messages or turns field and an optional category"
    if file := st.file_uploader(forms, key=key, on_change=keep):
        return _read(file.getvalue(), file.name)
    name, state = choices.get(f"kept_{key}") or ("", None)
    if (data := load_tab_state(state or "")) is None:
        return []
    caption(f"Using {name}, which you chose earlier.")
    return _read(data, name)


def _read(data: bytes, name: str) -> list[Prompt]:
    found = read_prompts(data, name)
    if found.warning:
        caution(found.warning)
    return found.prompts


def model_options(key: str, local: bool = True) -> dict[str, Any]:
    """`local` is for jobs that load the model on this machine."""
    first, second, third = st.columns(3)
    why = "A drafter trained on answers without thinking drafts thinking poorly."
    options: dict[str, Any] = {
        "thinking": THINKING[first.selectbox("Thinking", THINKING, help=why, **remembered(f"{key}_thinking"))]
    }
    if local:
        why = "auto is bfloat16 on a GPU and float32 on a CPU; a server chooses for itself."
        options["dtype"] = second.selectbox("Dtype", get_args(Dtype), help=why, **remembered(f"{key}_dtype"))
        names = {gpu.index: f"{gpu.index}: {gpu.name}" for gpu in visible_gpus()}
        placeholder = "The fewest that fit" if names else "None found: it runs on the CPU"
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
