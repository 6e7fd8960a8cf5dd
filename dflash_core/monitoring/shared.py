"""A monitor as a report that can be shared. Its replicas are numbered."""

import re

from dflash_core.monitoring.results import MonitorRun, alert_text
from dflash_core.sharing.report import Report, Section, position_chart
from dflash_core.sharing.sections import report_of, scrubber_for


def monitor_report(stored: MonitorRun) -> Report:
    own = dict.fromkeys([*stored.totals, *stored.request.urls])
    names = {name: f"replica {number}" for number, name in enumerate(own, start=1)}
    pattern, scrub = "|".join(map(re.escape, sorted(names, key=len, reverse=True))), scrubber_for(stored.run)

    def numbered(text: str) -> str:
        return scrub(re.sub(pattern, lambda found: names[found[0]], text))

    rows = [row | {"Replica": numbered(row["Replica"])} for row in stored.rows]
    sections = [
        Section("Alerts", [numbered(alert_text(each)) for each in stored.facts.alerts]),
        Section("Replicas", rows=rows, charts=[position_chart(stored.overall.by_position)]),
    ]
    return report_of(stored.run, [stored.verdict], sections, scrub, {"Read every": f"{stored.request.interval_s:g} s"})
