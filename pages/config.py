"""Review, edit and take away the drafter's config."""

import streamlit as st

from dflash_core.config.config import config_of_file
from dflash_core.errors import InputError
from dflash_core.families.mtp.head import own_head
from dflash_core.review.verdict import for_engine
from dflash_core.runs.contender import Contender, method_inside
from dflash_lens.app import session
from dflash_lens.app.navigation import link_to
from dflash_lens.app.tab import remembered
from dflash_lens.app.widgets import config_editor, config_export, config_review
from dflash_lens.app.widgets.config_to_train import config_to_train
from dflash_lens.app.widgets.export_panel import export_panel
from dflash_lens.app.widgets.head_review import head_review
from dflash_lens.app.widgets.left_behind import left_behind_notice
from dflash_lens.app.widgets.verdict_cards import review_with_known_answers, verdict_cards

st.title("Config")
if session.selection().target and not session.selection().drafter:
    target = session.require_target()
    has_head = bool(target.mtp_layers or own_head(target).layers)
    of_head, to_train = st.tabs(["Its own MTP head", "A config to train"]) if has_head else (None, st.container())
    if of_head:
        with of_head:
            head_review(Contender(method_inside(target), target))
    with to_train:
        config_to_train(target)
    link_to("Models", "Or choose a drafter")
    st.stop()
pair = session.require_pair()
if not pair.drafter.kind.has_config:
    head_review(Contender.of(pair, None))
    st.stop()
try:
    generated = session.generated_config(pair)
except InputError:
    if pair.drafter.config is None:
        raise
    generated = config_of_file(pair.drafter.config)  # It is too faulty to complete, so it is mended here.
config = session.current_config(pair) if session.selection().config_id else generated
review = review_with_known_answers(pair, config)
findings = review.findings

left_behind_notice()
engine = verdict_cards(pair, config, review)
config_review.own_file_notice(pair)
config_review.finding_list(config, for_engine(findings, engine) if engine else findings)

titles = ["Fields", "Edit", "Edit as JSON", "Changes", "Export and serve"]
fields, form, raw, difference, export = st.tabs(titles, key=remembered("config_tab")["key"], on_change="rerun")
with fields:
    config_review.field_table(config)
    config_editor.alternatives(pair, config)
with form:
    unapplied = config_editor.form(config)
with raw:
    unapplied += config_editor.raw_json(config)
with difference:
    config_editor.difference(generated, config)
with export:
    export_panel(pair, config, findings, unapplied)
config_export.applied_file(pair, config, review, unapplied)
link_to("Benchmark", "Next: benchmark this config")
