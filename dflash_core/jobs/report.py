"""Runs as rows and as JSON, for tables and downloads."""

import json
from dataclasses import asdict
from typing import Any

from dflash_core.families.registry import stated_config
from dflash_core.formatting import format_value, plural
from dflash_core.jobs.hard_prompts import weak_spots_as_json
from dflash_core.jobs.results import Results
from dflash_core.jobs.tables import NOT_MEASURED, estimate_text, measured_columns
from dflash_core.measure.advice import THINKING
from dflash_core.measure.summary import Latency, Summary, by_category, key_figures
from dflash_core.store.runs import Run
from dflash_core.workload.request import BaseRequest

_FACTS = (
    "engine_version", "hardware", "device", "dtype", "kernels", "context_length", "max_sequences", "memory_share",
    "served_model", "drafter_sha256", "target_sha256",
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
    """Figures by category. Empty if all prompts have the same category."""
    categories = by_category(results.records)
    named = [(name, s) for name, summaries in categories.items() for s in summaries if not s.variant.is_baseline]
    rows = summary_rows([summary for _, summary in named]) if len(categories) > 1 else []
    return [{"Category": name} | row for (name, _), row in zip(named, rows, strict=False)]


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
        }
        for record in results.records
    ]


def conditions(results: Results) -> dict[str, str]:
    """Everything that could make one run differ from another."""
    request = results.request
    settings = request.model_dump(mode="json", exclude={"config", "prompts", "sampling", "server"}, by_alias=False)
    settings |= request.sampling.model_dump() | (request.server.model_dump() if results.engine.is_server else {})
    settings["thinking"] = THINKING[request.thinking]
    settings["prompts"] = f"{plural(len(request.prompts), 'prompt')}, {request.prompts_digest[:8]}"
    settings |= {name: value for name in _FACTS if (value := getattr(results.facts, name)) is not None}
    if request.config:
        stated = stated_config(request.config)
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
    if (best := results.best) is None:
        return None
    return results.best_figures.model_dump() | {
        "variant": best.summary.variant.model_dump(),
        "label": best.summary.variant.label,
        "by": best.by,
        "runner_up": best.runner_up.variant.model_dump() if best.runner_up else None,
        "lead": asdict(best.lead) if best.lead else None,
        "is_clear": best.is_clear if best.runner_up else None,
    }


def about_run(run: Run, request: BaseRequest | None) -> dict[str, Any]:
    """The keys that every kind of run has. With its `request`, also what is needed to repeat it."""
    about = {"run": run.id, "kind": run.kind, "name": run.name, "status": run.status, "error": run.error}
    if request is None:
        return about
    return about | {
        "created": run.created,
        "facts": json.loads(run.facts_json),
        "request": request.model_dump(mode="json"),
    }


def as_json(results: Results, records: bool = True) -> dict[str, Any]:
    found = results.figures.model_dump() | about_run(results.run, results.request if records else None)
    found |= {
        "remarks": results.remarks,
        "variants": [asdict(summary) | {"variant": summary.variant.model_dump()} for summary in results.summaries],
        "thinking": results.request.thinking,
        "best": _best_as_json(results),
        "weak_spots": weak_spots_as_json(results),
        "failures": [{"variant": v.model_dump()} | failed.model_dump() for v, failed in results.failures.items()],
    }
    if records:
        found["records"] = [record.model_dump() for record in results.records]
        found["telemetry"] = [sample.model_dump() for sample in results.samples]
    return found
