"""The parts that the reports of several kinds of run share."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from importlib import metadata

from dflash_core.checkpoint.sources.hub_id import public_name
from dflash_core.config.config import Config
from dflash_core.finding import Finding
from dflash_core.formatting import format_value, plural
from dflash_core.pair.export_mark import CONFIG
from dflash_core.parsing.jsonfile import to_text
from dflash_core.runs.request import JobRequest
from dflash_core.runs.stored import labels
from dflash_core.sharing.privacy import Scrubber, without_own_names
from dflash_core.sharing.report import Report, Section
from dflash_core.store.run_record import Run, Status

PRIVATE = "This report holds no prompt, answer, path, user or host name, or key."
_FACTS = {
    "engine_version": "Engine",
    "hardware": "Hardware",
    "dtype": "Dtype",
    "kernels": "Kernels",
    "decoding_step": "Decoding step",
    "traced_by": "Traced by",
}


def scrubber_for(
    run: Run, request: JobRequest | None = None, names: Iterable[str] = (), locations: Iterable[str] = ()
) -> Scrubber:
    """`names` and `locations` are any that the run and its request do not show."""
    every = [*locations, run.drafter, run.target, *run.facts.weights, *(_places_in(request) if request else ())]
    private = [each for each in every if each and not public_name(each)]
    known, names = labels(private), [*names, run.name]
    if request:
        names += [text for prompt in request.prompts for text in (prompt.category, prompt.text[:200])]
    return Scrubber([*private, *(known[each] for each in private)], names)


def _places_in(request: JobRequest) -> list[str]:
    """Its models, and whichever other settings are paths or addresses."""
    texts = [value for _, value in request if isinstance(value, str)]
    return [*request.locations, *(text for text in texts if text.startswith("/") or "://" in text)]


def config_sections(config: Config, scrub: Scrubber) -> list[Section]:
    """Only the fields that we know. Any other key may hold a path, as `_name_or_path` does."""
    stated = config.stated
    rows = [
        {
            "Field": name,
            "Value": format_value(config[name]),
            "Origin": source.origin.value,
            "Evidence": "stated in its config" if source.origin == "file" else scrub(source.evidence),
        }
        for name, source in config.origins.items()
    ]
    text = to_text(stated.layout.with_values({}, stated.values))
    return [Section("Config", rows=rows), Section(CONFIG, code=text, language="json")]


def findings_section(title: str, findings: Sequence[Finding], scrub: Scrubber) -> Section:
    rows = [
        {
            "Severity": each.severity.value,
            "Field": scrub(each.field),
            "Evidence": scrub(each.message),
            "If it stays": scrub(each.consequence),
            "Engines": ", ".join(each.engines),
        }
        for each in findings
    ]
    return Section(title, rows=rows)


def workload(request: JobRequest) -> dict[str, str]:
    return {
        "Prompts": f"{plural(len(request.prompts), 'prompt')}, digest {request.prompts_digest[:8]}",
        "Longest answer": plural(request.max_new_tokens, "token"),
        "Answers": "From the prompts file" if request.answers_from_file else "The target's own",
        "Thinking": {True: "On", False: "Off", None: "As the chat template has it"}[request.thinking],
        "Reasoning effort": request.reasoning_effort or "",
    }


def report_of(
    run: Run,
    verdict: Sequence[str],
    sections: Sequence[Section],
    scrub: Scrubber,
    conditions: Mapping[str, str] | None = None,
) -> Report:
    """The run's report: these, after how it ended, and before its notes, versions and conditions."""
    facts = run.facts
    about = {
        "Drafter": _model(run.drafter, facts.weights.get(run.drafter or "") or facts.drafter_sha256),
        "Target": _model(run.target, facts.target_sha256),
        **(conditions or {}),
        **{label: scrub(getattr(facts, name) or "") for name, label in _FACTS.items()},
        "Date": f"{datetime.fromtimestamp(run.created, UTC):%Y-%m-%d}",
        "Report by": f"DFlash Lens {metadata.version('dflash-lens')}",
    }
    rows = [{"Condition": name, "Value": value} for name, value in about.items() if value]
    ending = [Section("Notes", list(map(scrub, facts.notes))), Section("Versions and conditions", [PRIVATE], rows)]
    said = [*_unfinished(run, scrub), *verdict] or ["This run has no result."]
    hub_id = public_name(run.target)
    is_plain = hub_id and hub_id == without_own_names(hub_id) and not {"@", ":"} & set(hub_id)
    return Report(f"DFlash Lens: {run.kind} report", said, [*sections, *ending], hub_id if is_plain else None)


def _model(location: str | None, sha256: str | None) -> str:
    name = location and without_own_names(public_name(location) or "Local files")
    return ", ".join(filter(None, [name, sha256 and f"SHA-256 {sha256[:16]}"]))


def _unfinished(run: Run, scrub: Scrubber) -> list[str]:
    """Only our own refusals are quoted. Another program's error may quote a prompt."""
    if run.status is Status.FINISHED:
        return []
    cause = f" {scrub(run.error)}" if run.is_bad_input and run.error else ""
    return [f"This run is {'not finished' if run.is_active else f'partial ({run.status})'}.{cause}"]
