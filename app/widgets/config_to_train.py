"""A config to train, for a target that has no drafter yet."""

import streamlit as st

from dflash_core.designing.design import MOST_LAYERS, choices_of, design_for
from dflash_core.designing.trainers import HOW_TO_TRAIN, Trainer, cost_text, for_trainer
from dflash_core.finding import NOTE
from dflash_core.formatting import format_value
from dflash_core.parsing.jsonfile import to_text
from dflash_core.review.review import review_config
from dflash_core.runs.records import METHOD_LABELS
from dflash_core.target.target import Target
from dflash_lens.app.navigation import link_to
from dflash_lens.app.tab import remembered
from dflash_lens.app.widgets.components import download
from dflash_lens.app.widgets.text import caption, caution, remark, showing_errors, text_table

TRAINERS = {Trainer.SPECULATORS: "speculators", Trainer.SPECFORGE: "SpecForge"}


def config_to_train(target: Target) -> None:
    st.subheader("A config to train")
    first, second, third, fourth = st.columns(4)
    families = ("dflash", "dspark", "eagle3")
    family = first.selectbox("Family", families, 0, METHOD_LABELS.__getitem__, **remembered("design_family"))
    layers = second.number_input("Layers", 1, MOST_LAYERS, None, placeholder="Usual", **remembered("design_layers"))
    taps = third.number_input("Taps", 1, None, None, placeholder="Usual", **remembered("design_taps"))
    budget = fourth.text_input("Parameters, at most", placeholder="Such as 500M", **remembered("design_budget"))
    trainer = st.radio("Trainer", list(TRAINERS), 0, TRAINERS.__getitem__, horizontal=True, **remembered("design_for"))
    with showing_errors():
        design = design_for(target, choices_of(family, layers, taps, budget.strip() or None))
        remark(cost_text(design))
        for finding in review_config(design.pair, design.config):
            if finding.severity is not NOTE:
                caution(f"{finding.field}: {finding.message}")
        text = to_text(for_trainer(design, Trainer(trainer)))
        with st.container(horizontal=True, vertical_alignment="center"):
            download("Download config.json", lambda: text, "config.json", "application/json", primary=True)
            link_to("Training", "Next: follow its training run")
        caption(HOW_TO_TRAIN[Trainer(trainer)])
        reasons = design.reasons.items()
        text_table([{"Field": n, "Value": format_value(design.config[n]), "Reason": why} for n, why in reasons])
