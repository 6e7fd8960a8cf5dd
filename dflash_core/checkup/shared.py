"""A checkup as a report that can be shared."""

import shlex

from dflash_core.calibration.shared import calibration_section
from dflash_core.checkup.facts import CheckupFacts, Step, StepState
from dflash_core.checkup.request import CheckupRequest
from dflash_core.checkup.verdict import sentence
from dflash_core.config.config import config_of_document
from dflash_core.engines.serving import placeholder_notes
from dflash_core.families.base.fields import TARGET_KEY
from dflash_core.formatting import plural
from dflash_core.parsing.dotted import find
from dflash_core.sharing.privacy import Scrubber
from dflash_core.sharing.report import Chart, Report, Section, bar_chart, position_chart
from dflash_core.sharing.sections import config_sections, findings_section, report_of, scrubber_for, workload
from dflash_core.store.run_record import Run

FITS = {True: "yes", False: "no", None: "unknown"}


def replay_charts(facts: CheckupFacts) -> list[Chart]:
    if not facts.replayed:
        return []
    own, lengths = facts.replayed[0], [(each.name, each.acceptance_length) for each in facts.replayed]
    title = f"Acceptance length by replay, each at {plural(own.drafts, 'draft')}"
    return [bar_chart(title, lengths), position_chart(own.by_position, own.name)]


def checkup_report(run: Run, request: CheckupRequest) -> Report:
    facts = CheckupFacts.model_validate_json(run.facts_json)
    made_for = find(facts.config or {}, f"{TARGET_KEY}.name")  # A finding quotes it, and it may be a folder's name.
    scrub = scrubber_for(run, request, [str(made_for)], filter(None, [facts.served]))
    config = config_sections(config_of_document(facts.config), scrub) if facts.config else []
    command, no_command = shlex.join(facts.shared_command or ()), facts.why_no_command
    steps = [{"Step": each.name, "State": each.state.value, "Result": _text(each, scrub)} for each in facts.steps]
    engines = [{"Engine": v.label, "Verdict": scrub(v.summary), "Source": v.source} for v in facts.verdicts]
    plans = [{"Engine": each.engine, "Fits": FITS[each.fits], "Plan": each.verdict} for each in facts.plans]
    sections = [
        Section("To serve it", [scrub(no_command)] if no_command else placeholder_notes([command]), code=command),
        *config[:1],
        findings_section("Findings", facts.findings, scrub),
        findings_section("Mended in the config that it came with", facts.mended, scrub),
        Section("Engines", rows=engines),
        Section("Replay", charts=replay_charts(facts)),
        *([calibration_section(facts.calibration)] if facts.calibration else []),
        Section("Memory", [facts.plan_basis] if plans else [], plans),
        Section("Steps", rows=steps),
        *config[1:],
    ]
    conditions = workload(request) | {"Prompts are": "built in" if request.has_built_in_prompts else "the user's own"}
    return report_of(run, [sentence(facts)] if facts.is_judged else [], sections, scrub, conditions)


def _text(step: Step, scrub: Scrubber) -> str:
    """Another program's error may quote a prompt, and an export's step says only where that is."""
    if step.state is StepState.FAILED:
        return "The cause is in that run's log."
    if step.state is StepState.SKIPPED or step.name == "Engines":
        return scrub(step.text)
    return "" if step.name == "Export" and step.state is not StepState.NOT_NEEDED else step.text
