"""A calibration as a report that can be shared."""

from dflash_core.calibration.results import CalibrationRun
from dflash_core.calibration.verdict import Calibration
from dflash_core.sharing.report import Report, Section, bar_chart
from dflash_core.sharing.sections import config_sections, report_of, scrubber_for, workload


def calibration_section(found: Calibration) -> Section:
    rows = [dict(zip(("Field", "Value", "Finding", "Evidence"), row, strict=True)) for row in found.rows]
    lengths = [("Before", found.before.within(1)), ("After", found.after.within(1))]
    chart = bar_chart("Acceptance length on the held-out prompts", lengths)
    return Section("Calibration", [found.verdict], rows if found.is_trusted else [], [chart])


def calibration_report(stored: CalibrationRun) -> Report:
    found, config, scrub = stored.identified, stored.starting_config, scrubber_for(stored.run, stored.request)
    table, text = config_sections(found.applied_to(config) if found and found.is_trusted else config, scrub)
    sections = [table, *([calibration_section(found)] if found else []), text]
    return report_of(stored.run, [found.verdict] if found else [], sections, scrub, workload(stored.request))
