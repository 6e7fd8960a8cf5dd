"""The monitor's alerts as a rules file for Prometheus, and its charts as a dashboard for Grafana."""

import json
import math
from typing import Any

import yaml

from dflash_core.monitoring.alerts import ADVICE, FARTHEST_LOAD, Kind, Measured, Reference
from dflash_core.monitoring.level import LEAST_FALL, STANDARD_ERRORS, WINDOWS_S

RULES_FILE, DASHBOARD_FILE = "dflash-lens.rules.yml", "dflash-lens.dashboard.json"
WINDOW, HELD = f"{WINDOWS_S[0] // 60}m", "2m"
EARLIER = "[1d] offset 1h"
"""A fall joins its own earlier level only after an hour, so its alert lasts at least that long."""
STEPS, ACCEPTED, DRAFTED, TOKENS, RUNNING, LENGTH, DRAFTS = (
    f"dflash_lens:{name}"
    for name in (
        "steps:rate",
        "accepted:rate",
        "drafted:rate",
        "tokens:rate",
        "running:mean",
        "acceptance_length",
        "drafts",
    )
)
BY_REPLICA = "by (job, instance)"


def _rate(counter: str) -> str:
    return f"sum {BY_REPLICA} (rate({counter}[{WINDOW}]))"


def _spec_decode(name: str) -> str:
    return " or ".join(_rate(f"{prefix}:spec_decode_num_{name}_total") for prefix in ("vllm", "llamacpp"))


def _recorded() -> dict[str, str]:
    sglang = {
        name: _rate(f"sglang:{name}_total") for name in ("spec_verify_calls", "generation_tokens", "num_requests")
    }
    generated = ("vllm:generation_tokens_total", "sglang:generation_tokens_total", "llamacpp:tokens_predicted_total")
    whole = 'tp_rank=~"0|", pp_rank=~"0|", priority=""'
    gauges = ("vllm:num_requests_running", f"sglang:num_running_reqs{{{whole}}}", "llamacpp:requests_processing")
    return {
        STEPS: f"{_spec_decode('drafts')} or {sglang['spec_verify_calls']}",
        ACCEPTED: f"{_spec_decode('accepted_tokens')} or ({sglang['generation_tokens']} - {sglang['num_requests']} - "
        f"{sglang['spec_verify_calls']})",
        DRAFTED: _spec_decode("draft_tokens"),
        TOKENS: " or ".join(map(_rate, generated)),
        RUNNING: " or ".join(f"sum {BY_REPLICA} (avg_over_time({gauge}[{WINDOW}]))" for gauge in gauges),
        LENGTH: f"1 + {ACCEPTED} / ({STEPS} > 0)",
        DRAFTS: f"ceil({DRAFTED} / ({STEPS} > 0) - 0.001)",
    }


def _alert(name: str, expression: str, below: str, kind: Kind, **labels: object) -> dict[str, Any]:
    summary = f'On {{{{ $labels.instance }}}}, acceptance length is {{{{ $value | printf "%.2f" }}}}, below {below}.'
    advice = "Calibrate the drafter if the server was restarted. Otherwise adapt it to recent prompts."
    return {
        "alert": name,
        "expr": expression,
        "for": HELD,
        "labels": {"severity": "warning"} | {label: str(value) for label, value in labels.items()},
        "annotations": {"summary": summary, "description": advice if kind is Kind.OWN_LEVEL else ADVICE[kind]},
    }


def _own_level() -> dict[str, Any]:
    level = f"(1 + sum_over_time({ACCEPTED}{EARLIER}) / sum_over_time({STEPS}{EARLIER}))"
    expression = (
        f"{LENGTH} < {1 - LEAST_FALL} * {level} and {LENGTH} < {level} - {STANDARD_ERRORS} * "
        f"stddev_over_time({LENGTH}{EARLIER}) unless abs({DRAFTS} - avg_over_time({DRAFTS}{EARLIER})) > 0.5"
    )
    return _alert("DrafterAcceptanceFell", expression, "its own earlier level", Kind.OWN_LEVEL)


def _against(reference: Reference, drafts: int) -> list[dict[str, Any]]:
    settings = sorted(reference.at(drafts), key=lambda each: each.concurrency)
    other_length = f" unless {DRAFTS} != {drafts}" if drafts else ""
    if len({each.drafts for each in reference.settings}) > 1:
        other_length = f" and {DRAFTS} == {drafts}"
    stored = min(settings, key=lambda each: each.acceptance_length)
    least = min((1 - LEAST_FALL) * stored.acceptance_length, stored.acceptance_length - stored.margin)
    below = f"the {stored.acceptance_length:.2f} of run {reference.run}"
    found = [
        _alert("DrafterBelowStoredRun", f"{LENGTH} < {least:.3f}{other_length}", below, Kind.STORED_RUN, drafts=drafts)
    ]
    timed = [each for each in settings if each.break_even]
    for each in timed:
        fewest, most = _loads_nearest_to(each, timed)
        expression = f"{LENGTH} < {each.break_even:.3f} and {RUNNING} >= {fewest:.3f} < {most:.3f}{other_length}"
        below = f"the break-even of {each.break_even:.2f} in run {reference.run}"
        found.append(
            _alert("SpeculationCostsMore", expression, below, Kind.BREAK_EVEN, drafts=drafts, load=each.concurrency)
        )
    return found


def _loads_nearest_to(own: Measured, settings: list[Measured]) -> tuple[float, float]:
    load, between = own.concurrency, [math.sqrt(own.concurrency * each.concurrency) for each in settings]
    fewest = max([load / FARTHEST_LOAD, *(each for each in between if each < load)])
    return 0 if fewest <= 1 else fewest, min([load * FARTHEST_LOAD, *(each for each in between if each > load)])


def rules_text(reference: Reference | None) -> str:
    rules: list[dict[str, Any]] = [{"record": name, "expr": expression} for name, expression in _recorded().items()]
    rules.append(_own_level())
    if reference:
        rules += [
            rule
            for drafts in sorted({each.drafts for each in reference.settings})
            for rule in _against(reference, drafts)
        ]
    return str(yaml.safe_dump({"groups": [{"name": "dflash-lens", "rules": rules}]}, sort_keys=False, width=120))


def dashboard_text() -> str:
    """It draws the series that the rules record."""
    positions = '{__name__=~"(vllm|llamacpp):spec_decode_num_accepted_tokens_per_pos_total"}'
    by_position = f"sum by (position) (rate({positions}[{WINDOW}])) / scalar(sum({STEPS} and {DRAFTED}))"
    each, pool = "{{instance}}", "All replicas"
    panels = [
        ("Acceptance length", "none", {each: LENGTH, pool: f"1 + sum({ACCEPTED}) / (sum({STEPS}) > 0)"}),
        (
            "Acceptance rate",
            "percentunit",
            {each: f"{ACCEPTED} / ({DRAFTED} > 0)", pool: f"sum({ACCEPTED} and {DRAFTED}) / (sum({DRAFTED}) > 0)"},
        ),
        ("Requests at once", "none", {each: RUNNING, pool: f"sum({RUNNING})"}),
        ("Tokens/s", "none", {each: TOKENS, pool: f"sum({TOKENS})"}),
        ("Acceptance by draft position, from 0", "percentunit", {"{{position}}": by_position}),
    ]
    dashboard = {
        "title": "Speculative decoding",
        "uid": "dflash-lens",
        "schemaVersion": 39,
        "time": {"from": "now-24h", "to": "now"},
        "templating": {
            "list": [{"name": "source", "label": "Prometheus", "type": "datasource", "query": "prometheus"}]
        },
        "panels": [
            {
                "id": place + 1,
                "type": "timeseries",
                "title": title,
                "gridPos": {"x": 12 * (place % 2), "y": 8 * (place // 2), "w": 12, "h": 8},
                "datasource": {"type": "prometheus", "uid": "${source}"},
                "fieldConfig": {"defaults": {"unit": unit, "custom": {"spanNulls": False}}, "overrides": []},
                "targets": [
                    {"refId": letter, "expr": expression, "legendFormat": legend}
                    for letter, (legend, expression) in zip("AB", queries.items(), strict=False)
                ],
            }
            for place, (title, unit, queries) in enumerate(panels)
        ],
    }
    return json.dumps(dashboard, indent=2) + "\n"
