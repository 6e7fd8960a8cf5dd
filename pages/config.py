"""Review, edit and take away the drafter's config."""

import streamlit as st

from dflash_core.config.config import config_of_file
from dflash_core.errors import InputError
from dflash_core.review.review import review_config
from dflash_core.review.verdict import for_engine
from dflash_lens.app import session
from dflash_lens.app.navigation import link_to
from dflash_lens.app.tab import remembered
from dflash_lens.app.widgets import config_editor, config_export, config_review
from dflash_lens.app.widgets.left_behind import left_behind_notice

st.title("Config")
pair = session.require_pair()
try:
    generated = session.generated_config(pair)
except InputError:
    if pair.drafter.config is None or not pair.drafter.kind.has_config:
        raise
    generated = config_of_file(pair.drafter.config)  # It is too faulty to complete, so it is mended here.
config = session.current_config(pair) if session.selection().config_id else generated
findings = review_config(pair, config)

left_behind_notice()
engine = config_review.verdict_cards(findings, pair.drafter.checkpoint.is_gguf)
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
    config_export.export_panel(pair, config, findings)
config_export.applied_file(pair, config, findings, unapplied)
link_to("Benchmark", "Next: benchmark this config")
