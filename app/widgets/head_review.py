"""The review of an MTP head, which has no config to edit: its verdicts, its findings, and what serves it."""

import shlex

import streamlit as st

from dflash_core.engines.serving import served_head
from dflash_core.export.layouts import Format
from dflash_core.families.engines import SERVER_ENGINES
from dflash_core.families.mtp.rules import graft_command, review_head, review_inside
from dflash_core.review.verdict import verdicts
from dflash_core.runs.contender import Contender
from dflash_lens.app.navigation import link_to
from dflash_lens.app.widgets.commands import command_line
from dflash_lens.app.widgets.config_review import finding_list
from dflash_lens.app.widgets.memory_plan import serving_plan
from dflash_lens.app.widgets.text import caption
from dflash_lens.app.widgets.verdict_cards import verdict_card


def head_review(contender: Contender) -> None:
    head, files = contender.head, contender.files or contender.target.checkpoint
    findings = review_head(head) if head else review_inside(contender.target, contender.method)
    caption(f"The MTP head of {files.name}. It has no config of its own." if head else findings[0].message)
    judged = [verdict for verdict in verdicts(findings) if verdict.engine in SERVER_ENGINES]
    for column, verdict in zip(st.columns(len(judged), border=True), judged, strict=True):
        with column:
            verdict_card(verdict, None)
    finding_list(None, [finding for finding in findings if set(finding.engines) & set(SERVER_ENGINES)])
    if head and any(shlex.join(graft_command(head)) in finding.consequence for finding in findings):
        caption("This writes a copy of the target with the head in it, and changes neither source:")
        command_line(shlex.join(graft_command(head)), "graft")
    if not head or head.layers:
        layout = Format.GGUF if files.is_gguf else Format.DFLASH
        st.subheader("Does it fit?")
        serving_plan(contender, served_head(head, layout) if head else None, layout)
        link_to("Choose", "Next: set it beside other ways of drafting")
