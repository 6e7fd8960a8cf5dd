"""An adaptation as a report that can be shared."""

from dflash_core.adapting.results import AdaptRun
from dflash_core.adapting.verdict import MAY_REFLECT
from dflash_core.config.config import config_of_document
from dflash_core.sharing.report import Report, Section, bar_chart
from dflash_core.sharing.sections import config_sections, report_of, scrubber_for, workload


def adaptation_report(stored: AdaptRun) -> Report:
    request, found, points = stored.request, stored.facts.adaptation, stored.points
    scrub = scrubber_for(stored.run, request)
    lengths = ((f"Step {each.step:,}", each.own.estimate if each.own else None) for each in points)
    charts = [
        bar_chart("Acceptance length on the prompts that choose the step", lengths),
        bar_chart("Loss", ((f"Step {each.step:,}", each.loss) for each in points), ".3f"),
    ]
    table, text = config_sections(config_of_document(request.contenders[0].config), scrub)
    verdict = [found.verdict, found.cost, MAY_REFLECT] if found else []
    sections = [table, Section("Training", [stored.conditions], charts=charts), text]
    return report_of(stored.run, verdict, sections, scrub, workload(request))
