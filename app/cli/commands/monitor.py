"""`monitor`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.config.output_file import require_outside_store, write_output
from dflash_core.errors import InputError
from dflash_core.jobs.job import require_finished
from dflash_core.jobs.launch import start_job
from dflash_core.kinds import load_results
from dflash_core.monitoring.alerts import Reference
from dflash_core.monitoring.kind import MONITOR, monitor_request, reference_of
from dflash_core.monitoring.prometheus import DASHBOARD_FILE, RULES_FILE, dashboard_text, rules_text
from dflash_core.monitoring.records import USUAL_INTERVAL_S
from dflash_core.monitoring.results import alert_text
from dflash_core.settings import current_settings
from dflash_core.store.run_record import Status
from dflash_lens.app.cli.jobs import follow
from dflash_lens.app.cli.options import Json, Many
from dflash_lens.app.cli.output import say, show_json
from dflash_lens.app.cli.results import show_monitor


def monitor(
    url: Annotated[
        Many, Option("--url", metavar="URL", help="A vLLM, SGLang or llama.cpp server. May be repeated.")
    ] = None,
    more_urls: Annotated[Many, Argument(metavar="[URL]...", help="Further servers.")] = None,
    interval: Annotated[float, Option(metavar="SECONDS", help="Between two readings.")] = USUAL_INTERVAL_S,
    duration: Annotated[float | None, Option(metavar="SECONDS", help="Unset, it goes on until Ctrl-C.")] = None,
    against: Annotated[
        int | None, Option(min=0, metavar="RUN", help="Also alert below this benchmark's acceptance and break-even.")
    ] = None,
    write_rules: Annotated[
        str | None, Option(metavar="DIR", help="Write Prometheus's rules file and Grafana's dashboard there.")
    ] = None,
    name: Annotated[str, Option(metavar="TEXT", help="A name for the stored run.")] = "",
    as_json: Json = False,
) -> None:
    """Watch running servers' acceptance by their counters. It sends no prompt, and exits with 1 after an alert."""
    urls, stored = [*(url or ()), *(more_urls or ())], None if against is None else load_results(against)
    if write_rules is not None:
        _write_rules(pasted_path(write_rules), reference_of(stored) if stored else None)
        if not urls:
            return
    request = monitor_request(urls, stored, interval_s=interval, duration_s=duration)
    job = start_job(MONITOR, request, current_settings().api_key.get_secret_value(), name)
    told: set[tuple[float, str]] = set()

    def tell_news() -> None:
        facts = job.result().facts
        news = {(each.at, f"note: {each.text}") for each in facts.events}
        news |= {(each.cleared or each.raised, f"alert: {alert_text(each)}") for each in facts.alerts}
        for _, text in sorted(news - told):
            say(text)
        told.intersection_update(news)
        told.update(news)

    run = follow(job, tell_news)
    if as_json:
        show_json(MONITOR.as_json(run.id, details=False))
    else:
        show_monitor(job.result())
    if run.status is not Status.STOPPED:
        require_finished(run)
    raise Exit(1 if job.result().facts.alerts else 0)


def _write_rules(folder: Path, reference: Reference | None) -> None:
    require_outside_store(folder / RULES_FILE)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}.") from None
    say(write_output(folder / RULES_FILE, rules_text(reference)))
    say(write_output(folder / DASHBOARD_FILE, dashboard_text()))
