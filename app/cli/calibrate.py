"""`calibrate` and `traces`."""

from typing import Annotated

from typer import Exit, Option

from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.config.config_file import require_replaceable, write_config
from dflash_core.errors import InputError
from dflash_core.formatting import format_value, human_bytes
from dflash_lens.app.cli import options
from dflash_lens.app.cli.options import Bare, ConfigFile, Drafter, Settings, Target, TrustRemoteCode, numbers
from dflash_lens.app.cli.output import say, show, table


def calibrate(
    drafter: Drafter,
    target: Target,
    prompts: options.PromptsFile = None,
    output: Annotated[str | None, Option("--output", "-o", metavar="FILE", help="Write the config here.")] = None,
    config_file: ConfigFile = None,
    bare: Bare = False,
    settings: Settings = None,
    limit: options.Limit = None,
    max_new_tokens: options.NewTokens = None,
    thinking: options.Thinking = None,
    dtype: options.DtypeName = "auto",
    estimate: options.Estimate = False,
    gpu: options.Gpus = None,
    skip_memory_check: options.SkipMemoryCheck = False,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Recover hidden settings by measurement. Exits with 1, and gives no config, unless a winner is shown to hold."""
    from dflash_core.jobs.kinds.calibration import (
        calibration_of,
        calibration_request,
        start_calibration,
        starting_point,
    )
    from dflash_core.workload.request import DEFAULT_NEW_TOKENS
    from dflash_lens.app.cli.following import follow, require_finished

    options.allow_remote_code(trust_remote_code)
    path = None if output is None else pasted_path(output)
    if path:
        require_replaceable(path)
    pair = options.load_pair(drafter, target, config_file, bare)
    start = starting_point(pair, options.load_config(pair, settings))
    request = calibration_request(
        pair,
        start,
        prompts=options.load_prompts_or_default(prompts, pair, limit),
        max_new_tokens=DEFAULT_NEW_TOKENS if max_new_tokens is None else max_new_tokens,
        thinking=thinking,
        dtype=dtype,
        estimate=estimate,
        gpus=numbers(gpu, "--gpu"),
        skip_memory_check=skip_memory_check,
    )
    run = follow(start_calibration(request))
    require_finished(run)
    found = calibration_of(run)
    if found:
        say(
            table(
                [
                    [result.name, format_value(result.value), result.certainty, result.evidence]
                    for result in found.results
                ]
            )
        )
        say(found.verdict)
    if not found or not found.is_trusted:
        raise Exit(1)
    text = found.applied_to(start).text
    try:
        if path and (aside := write_config(path, text)):
            say(f"The earlier {path.name} is now {aside}.")
    except OSError as error:
        show(text.rstrip())
        raise InputError(f"{path} cannot be written ({error.strerror}), so the config was printed.") from None
    if not path:
        show(text.rstrip())


def traces(clear: Annotated[bool, Option("--clear", help="Delete them. They can be recorded again.")] = False) -> None:
    """Show the space that recorded traces take."""
    from dflash_core.settings import trace_cap_bytes
    from dflash_core.store.traces import clear_traces, trace_files, traces_size_bytes

    if clear:
        say(clear_traces(trace_files()))
    show(f"Traces take {human_bytes(traces_size_bytes())} of at most {human_bytes(trace_cap_bytes())}.")
