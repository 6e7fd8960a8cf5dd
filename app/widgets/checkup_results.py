"""A checkup's verdict, steps and command, live or finished."""

import shlex

import streamlit as st

from dflash_core.checkup.facts import StepState
from dflash_core.checkup.kind import CheckupRun
from dflash_core.checkup.shared import replay_charts
from dflash_core.checkup.verdict import Outcome
from dflash_core.finding import NOTE
from dflash_core.review.markdown import literal
from dflash_core.store.run_record import Run
from dflash_lens.app.charts.checkup import bars
from dflash_lens.app.widgets.commands import command_line, explain_placeholders
from dflash_lens.app.widgets.components import chart_grid
from dflash_lens.app.widgets.job_status import status_line
from dflash_lens.app.widgets.text import caution, problem, text_table

BADGES = {
    StepState.DONE: ":green-badge[✓ done]",
    StepState.REUSED: ":green-badge[✓ reused]",
    StepState.NOT_NEEDED: ":gray-badge[not needed]",
    StepState.SKIPPED: ":orange-badge[skipped]",
    StepState.FAILED: ":red-badge[✗ failed]",
}


def checkup_panel(run: Run, key: str = "") -> None:
    stored = CheckupRun(run)
    facts = stored.facts
    status_line(run)
    with st.container():
        if stored.outcome is Outcome.READY:
            st.success(literal(str(stored.verdict)), icon=":material/check_circle:")
        elif stored.verdict:
            (problem if stored.outcome is Outcome.FAULTY else caution)(stored.verdict)
        if facts.command and not run.is_active:
            command_line(command := shlex.join(facts.command), f"checkup{key}")
            explain_placeholders([command])
        if facts.why_no_command:
            caution(f"No serving command. {facts.why_no_command}")
    with st.container():
        chart_grid({f"checkup_{n}{key}": bars(each) for n, each in enumerate(replay_charts(facts))}, run.id)
    text_table([{"Step": s.name, "State": BADGES[s.state], "Result": s.text} for s in facts.steps], markup=["State"])
    faults = [each for each in facts.findings if each.severity is not NOTE]
    text_table([{"Severity": f.severity.value, "Field": f.field, "Evidence": f.message} for f in faults])
