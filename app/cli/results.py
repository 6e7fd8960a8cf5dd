"""Jobs' results on the terminal, for their own commands and for `runs show`."""

import shlex
from collections.abc import Mapping, Sequence

from dflash_core.adapting.results import AdaptRun
from dflash_core.benchmark import report
from dflash_core.benchmark.hard_prompts import spot_rows
from dflash_core.benchmark.results import Results
from dflash_core.benchmark.weak_spots import GROUPING_TITLES
from dflash_core.checkup.kind import CheckupRun
from dflash_core.choosing.report import category_lengths, standing_rows
from dflash_core.choosing.serving import Serving
from dflash_core.choosing.verdict import ChoiceResults
from dflash_core.engines.serving import placeholder_notes
from dflash_core.finding import NOTE
from dflash_core.monitoring.results import MonitorRun, alert_text
from dflash_core.runs.tables import estimate_text, measured_columns
from dflash_core.training.results import TrainingRun, step_remarks, step_rows
from dflash_core.training.serving import serving_of
from dflash_core.weights.report import WeightsReport
from dflash_core.weights.rows import cells
from dflash_lens.app.cli.options import finding_line
from dflash_lens.app.cli.output import dict_table, show, table


def show_checkup(stored: CheckupRun) -> None:
    """It ends with the verdict and the command."""
    facts, command = stored.facts, shlex.join(stored.facts.command or ())
    steps = [f"{each.name} ({each.state}): {each.text}" for each in facts.steps]
    faults = [finding_line(each) for each in facts.findings if each.severity is not NOTE]
    no_command = facts.why_no_command and f"No serving command. {facts.why_no_command}"
    ending = [*placeholder_notes([command]), no_command, stored.verdict, command]
    show("\n\n".join(filter(None, ("\n".join(filter(None, part)) for part in (steps, faults, ending)))))


def show_training(stored: TrainingRun) -> None:
    curve, serving = stored.curve, serving_of(stored)
    apart = ([f"Kept apart, {reason}:", dict_table(step_rows(each))] for reason, each in stored.set_apart.items())
    ending = ["To serve it:", *serving.commands] if serving.commands else [f"Nothing to serve. {serving.why_not}"]
    if curve.lost_peak and not stored.request.keep_best:
        ending.append("Next time, have a copy of the best step kept (--keep-best).")
    parts = (*apart, [dict_table(step_rows(curve))], step_remarks(curve), stored.verdict, ending)
    show("\n\n".join("\n".join(part) for part in parts if part))


def show_adaptation(stored: AdaptRun) -> None:
    if stored.verdict:
        show("\n".join([*stored.verdict, stored.conditions, *stored.facts.commands]))


def show_monitor(stored: MonitorRun) -> None:
    shares = stored.overall.by_position
    by_position = [
        ["Accepted at position", *map(str, range(1, len(shares) + 1))],
        ["", *(f"{each:.0%}" for each in shares)],
    ]
    tables = [dict_table(stored.rows), table(by_position) if shares else ""]
    words = "\n".join([*stored.remarks, *map(alert_text, stored.facts.alerts), stored.verdict])
    show("\n\n".join(filter(None, [*tables, words])))


def show_report(report: WeightsReport) -> None:
    show(dict_table(measured_columns(list(map(cells, report.tensors)))) + "\n")
    for finding in report.findings:
        show(f"{finding.severity}: {finding.message}\n    {finding.consequence}")
    show(report.verdict)


WORST_SHOWN = 5


def show_weak_spots(results: Results) -> None:
    if not (found := results.weak_spots):
        return
    groupings = {GROUPING_TITLES[name]: groups for name, groups in found.groupings.items()}
    tables = [
        dict_table(spot_rows(results, found.categories[:WORST_SHOWN], are_prompts=False)),
        dict_table(spot_rows(results, found.prompts[:WORST_SHOWN], are_prompts=True)),
        *(
            table([[title, *map(str, groups)], ["Rejected", *(f"{each.share:.0%}" for each in groups.values())]])
            for title, groups in groupings.items()
            if groups
        ),
    ]
    offer = "`dflash-lens adapt` trains a drafter further on prompts like these." if results.run.drafter else ""
    show("\n\n".join(filter(None, [found.summary, *tables, offer])) + "\n")


SECOND_TABLE = ("First token, ms p50 / p95", "Per token, ms p50 / p95", "Same output")


def show_figures(results: Results) -> None:
    show_summaries(report.summary_rows(results.summaries))
    if by_context := report.context_rows(results):
        show(dict_table(by_context) + "\n")


def show_summaries(rows: Sequence[Mapping[str, str]]) -> None:
    """A benchmark's rows, as two tables that each fit a terminal."""
    for is_second in (False, True) if rows else ():
        if names := [name for name in list(rows[0])[1:] if (name in SECOND_TABLE) == is_second]:
            show(dict_table([{name: row[name] for name in ("Decoding", *names)} for row in rows]) + "\n")


def show_choices(results: ChoiceResults) -> None:
    """The standings have a column for each contender, since there are more figures than fit across a terminal."""
    for choice, verdict in zip(results.choices, results.verdicts, strict=True):
        rows = standing_rows(choice)
        standings = [[name, *(row[name] for row in rows)] for name in rows[0]]
        shares = {each.entry.variant.contender: each.entry.by_position for each in choice.ranking.places}
        by_position = [[name, *(f"{share:.0%}" for share in own)] for name, own in shares.items() if own]
        positions = ["Accepted at position", *map(str, range(1, 1 + max(map(len, shares.values()))))]
        by_category = [
            {"Acceptance length": name} | {category: estimate_text(each) for category, each in found.items()}
            for name, found in category_lengths(results, choice).items()
            if len(found) > 1
        ]
        tables = (table(standings), table([positions, *by_position]) if by_position else "", dict_table(by_category))
        show("\n\n".join(filter(None, [*tables, verdict])) + "\n")
    serving = Serving(results)
    if serving.command or (serving.by_load and results.request.price_per_hour):
        ending = "\n".join([serving.recommendation or "", shlex.join(serving.command or ())]).strip()
        show("\n\n".join(filter(None, [dict_table(serving.load_rows), dict_table(serving.trial_rows), ending])) + "\n")
