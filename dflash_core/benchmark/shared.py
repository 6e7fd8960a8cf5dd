"""A benchmark or a choice as a report that can be shared."""

from dataclasses import replace
from typing import TypeVar

from dflash_core.benchmark import report
from dflash_core.benchmark.results import Results
from dflash_core.checkpoint.sources.hub_id import public_name
from dflash_core.config.config import config_of_document
from dflash_core.formatting import plural
from dflash_core.runs.records import Variant
from dflash_core.runs.tables import estimate_text
from dflash_core.sharing.privacy import without_own_names
from dflash_core.sharing.report import Report, Section, bar_chart, position_chart
from dflash_core.sharing.sections import config_sections, report_of, scrubber_for, workload

AnyResults = TypeVar("AnyResults", bound=Results)
NO_SPEED = "Replay measures no speed."


def anonymous(results: AnyResults) -> AnyResults:
    """Drafters that have no public name are numbered."""
    named = [each for each in results.request.contenders if each.name]
    names = {each.name: without_own_names(public_name(each.drafter) or "") for each in named}
    names |= {r.variant.checkpoint: "" for r in results.records if r.variant.checkpoint not in ("", *names)}
    names = {name: public or f"Drafter {number}" for number, (name, public) in enumerate(names.items(), start=1)}

    def renamed(variant: Variant) -> Variant:
        return variant.model_copy(update={"checkpoint": names.get(variant.checkpoint, "")})

    facts = results.facts.model_copy(update={"counted": [(renamed(v), own) for v, own in results.facts.counted]})
    return replace(
        results,
        run=replace(results.run, facts_json=facts.model_dump_json()),
        records=[each.model_copy(update={"variant": renamed(each.variant)}) for each in results.records],
    )


def figure_sections(results: Results) -> list[Section]:
    """`results` is `anonymous`."""
    drafting, best = [each for each in results.summaries if not each.variant.is_baseline], results.best
    charts = [
        bar_chart("Acceptance length", ((each.variant.label, each.acceptance_length) for each in drafting)),
        bar_chart("Speed-up over plain decoding", ((each.variant.label, each.speedup) for each in drafting)),
        *([position_chart(best.by_position, best.variant.label)] if best else []),
    ]
    intervals = ["Each ± is a 95% interval over the prompts."] if drafting else []
    return [
        Section("Figures", intervals, report.summary_rows(results.summaries), charts),
        Section("By context length", rows=report.context_rows(results)),
    ]


def benchmark_report(stored: Results) -> Report:
    request, results = stored.request, anonymous(stored)
    names = [stored.facts.served_model or "", *(each.name for each in request.contenders)]
    scrub, first = scrubber_for(stored.run, request, names), request.first_drafter
    config = config_sections(config_of_document(first.config), scrub) if first and first.config else []
    sampling, failed = request.sampling, sum(each.prompts for each in stored.failures.values())
    conditions = workload(request) | {
        "Measured by": results.engine.label + (", attached" if request.url else ""),
        "Sampling": ", ".join(f"{name} {value:g}" for name, value in sampling) if sampling.temperature else "Greedy",
        "Left unanswered": plural(failed, "request") if failed else "",
    }
    verdict = [*_headline(results), *results.verdicts]
    return report_of(stored.run, verdict, [*config[:1], *figure_sections(results), *config[1:]], scrub, conditions)


def _headline(results: Results) -> list[str]:
    if (best := results.best) is None:
        return []
    figures = [f"an acceptance length of {estimate_text(best.acceptance_length)}"] if best.acceptance_length else []
    figures += [f"{best.speedup.text(unit='×')} the speed of plain decoding"] if best.speedup else []
    caveat = f" {NO_SPEED}" if results.engine.uses_traces else ""
    return [f"{best.variant.label}: {', and '.join(figures) or 'neither acceptance nor a speed-up is known'}.{caveat}"]
