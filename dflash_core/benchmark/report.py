"""Runs as rows and as JSON, for tables and downloads."""

from dataclasses import asdict
from typing import Any

from dflash_core.benchmark.advice import THINKING
from dflash_core.benchmark.context_curve import pays_up_to
from dflash_core.benchmark.hard_prompts import weak_spots_as_json
from dflash_core.benchmark.results import Results
from dflash_core.benchmark.summary import Latency, Summary, by_category, key_figures
from dflash_core.families.registry import stated_config
from dflash_core.formatting import format_value, plural
from dflash_core.runs.stored import about_run
from dflash_core.runs.tables import NOT_MEASURED, estimate_text, measured_columns

_FACTS = (
    "engine_version", "hardware", "device", "dtype", "kernels", "context_length", "max_sequences", "memory_share",
    "served_model", "drafter_sha256", "target_sha256", "trace_source", "traced_by", "decoding_step",
)  # fmt: skip


def _latency_text(latency: Latency | None) -> str:
    return f"{latency.p50_s * 1000:,.1f} / {latency.p95_s * 1000:,.1f}" if latency else NOT_MEASURED


def summary_rows(summaries: list[Summary]) -> list[dict[str, str]]:
    """Columns that nothing was measured for are left out."""
    rows = [
        {
            "Decoding": summary.variant.label,
            "Requests": f"{summary.requests:,}",
            "Acceptance length": estimate_text(summary.acceptance_length),
            "Acceptance rate": estimate_text(summary.acceptance_rate, ".1%"),
            "Tokens/s": estimate_text(summary.tokens_per_s, ",.1f"),
            "Speed-up": estimate_text(summary.speedup, unit="×"),
            "First token, ms p50 / p95": _latency_text(summary.ttft),
            "Per token, ms p50 / p95": _latency_text(summary.per_token),
            "Same output": f"{summary.compared - len(summary.differences)} of {summary.compared}"
            if summary.compared
            else NOT_MEASURED,
        }
        for summary in summaries
    ]
    return measured_columns(rows)


def category_rows(results: Results) -> list[dict[str, str]]:
    """Figures by category. Empty if all prompts have the same, or if those are context lengths."""
    categories = {} if results.request.context_lengths else by_category(results.records)
    named = [(name, s) for name, summaries in categories.items() for s in summaries if not s.variant.is_baseline]
    rows = summary_rows([summary for _, summary in named]) if len(categories) > 1 else []
    return [{"Category": name} | row for (name, _), row in zip(named, rows, strict=False)]


def context_rows(results: Results) -> list[dict[str, str]]:
    """Empty unless the run was given context lengths."""
    rows = [
        {
            "Decoding": variant.label,
            "Context": f"{point.context_length:,}",
            "Prompt tokens": f"{point.prompt_tokens:,}",
            "Requests": f"{point.summary.requests:,}",
            "Acceptance length": estimate_text(point.summary.acceptance_length),
            "Speed-up": estimate_text(point.summary.speedup, unit="×"),
        }
        for variant, curve in results.context_curves.items()
        for point in curve
    ]
    return measured_columns(rows)


def _context_as_json(results: Results) -> dict[str, Any] | None:
    points = [
        {"variant": variant.model_dump(), "context_length": point.context_length, "prompt_tokens": point.prompt_tokens}
        | {name: asdict(point.summary)[name] for name in ("requests", "acceptance_length", "speedup")}
        for variant, curve in results.context_curves.items()
        for point in curve
    ]
    return (
        {"points": points, "window": results.window, "pays_up_to": pays_up_to(results.best_curve)} if points else None
    )


def request_rows(results: Results) -> list[dict[str, Any]]:
    """One row for each request. The pooled columns are for its whole pass, which is all that counters give."""
    pooled = {summary.variant: key_figures(summary) for summary in results.summaries}
    return [
        {
            "run": results.run.id,
            "decoding": record.variant.label,
            "prompt": record.prompt + 1,
            **record.model_dump(include={"category", "prompt_tokens", "new_tokens", "ttft_s", "total_s"}),
            **{name: getattr(record.acceptance, name, None) for name in ("steps", "drafted", "accepted")},
            "prompt_text": results.request.prompts[record.prompt].text,
            "text": record.text,
            **{
                f"pooled_{name}": getattr(pooled[record.variant], name)
                for name in ("acceptance_length", "acceptance_rate")
            },
            "standing": results.standings.get(record.variant),
        }
        for record in results.records
    ]


def conditions(results: Results) -> dict[str, str]:
    """Everything that could make one run differ from another."""
    request = results.request
    settings = request.model_dump(mode="json", exclude={"contenders", "prompts", "sampling", "server"})
    settings = {"contenders": ", ".join(each.drafter or each.method for each in request.contenders)} | settings
    settings |= request.sampling.model_dump() | (request.server.model_dump() if results.engine.is_server else {})
    settings["thinking"] = results.thinking_text
    settings["reasoning_effort"] = request.reasoning_effort or THINKING[None]
    settings["prompts"] = f"{plural(len(request.prompts), 'prompt')}, {request.prompts_digest[:8]}"
    settings |= {name: value for name in _FACTS if (value := getattr(results.facts, name)) is not None}
    if request.first_drafter and request.first_drafter.config:
        stated = stated_config(request.first_drafter.config)
        settings |= {f"config: {name}": stated[name] for name in stated.fields}
    return {name: v if isinstance(v, str) else format_value(v) for name, v in settings.items() if v not in (None, [])}


def condition_rows(results: Results) -> list[dict[str, str]]:
    return [{"Setting": name, "Value": value} for name, value in conditions(results).items()]


def differing_conditions(compared: list[Results]) -> list[dict[str, str]]:
    columns = {f"Run {results.run.id}": conditions(results) for results in compared}
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [
        {"Setting": name} | {run: column.get(name, NOT_MEASURED) for run, column in columns.items()} for name in names
    ]
    return [row for row in rows if len({row[run] for run in columns}) > 1]


def _best_as_json(results: Results) -> dict[str, Any] | None:
    if (ranking := results.best_ranking) is None:
        return None
    other = ranking.runner_up
    return results.best_figures.model_dump() | {
        "variant": ranking.best.variant.model_dump(),
        "label": ranking.best.variant.label,
        "by": ranking.by,
        "runner_up": other.entry.variant.model_dump() if other else None,
        "lead": asdict(other.lead) if other and other.lead else None,
        "is_clear": ranking.is_clear if other else None,
    }


def as_json(results: Results, records: bool = True) -> dict[str, Any]:
    found = results.best_figures.model_dump() | about_run(results.run, results.request if records else None)
    found |= {
        "remarks": results.remarks,
        "verdicts": results.verdicts,
        "variants": [
            asdict(each) | {"variant": each.variant.model_dump(), "standing": results.standings.get(each.variant)}
            for each in results.summaries
        ],
        "thinking": results.request.thinking,
        "thinks_by_default": results.facts.thinks_by_default,
        "reasoning_effort": results.request.reasoning_effort,
        "best": _best_as_json(results),
        "by_context": _context_as_json(results),
        "trace_source": results.facts.trace_source,
        "decoding_step": results.facts.decoding_step,
        "weak_spots": weak_spots_as_json(results),
        "failures": [{"variant": v.model_dump()} | failed.model_dump() for v, failed in results.failures.items()],
    }
    if records:
        found["facts"]["command"] = results.command
        found["records"] = [record.model_dump() for record in results.records]
        found["telemetry"] = [sample.model_dump() for sample in results.samples]
    return found
