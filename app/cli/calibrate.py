"""`calibrate` and `traces`."""

from typing import Annotated

from typer import Exit, Option

from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.config.output_file import require_replaceable, write_keeping_earlier
from dflash_core.errors import InputError
from dflash_core.formatting import human_bytes
from dflash_core.settings import current_settings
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
    column: options.PromptColumn = None,
    all_turns: options.AllTurns = False,
    max_new_tokens: options.NewTokens = None,
    thinking: options.Thinking = None,
    dtype: options.DtypeName = "auto",
    answers_from_file: options.AnswersFromFile = False,
    gpu: options.Gpus = None,
    skip_memory_check: options.SkipMemoryCheck = False,
    trust_remote_code: TrustRemoteCode = False,
    name: options.RunName = "",
) -> None:
    """Recover hidden settings by measurement. Exits with 1, and gives no config, unless a winner is shown to hold."""
    from dflash_core.jobs.job import require_finished
    from dflash_core.jobs.kinds.calibration import CALIBRATION, calibration_request, starting_point
    from dflash_core.jobs.launch import start_job
    from dflash_lens.app.cli.following import follow

    options.allow_remote_code(trust_remote_code)
    path = None if output is None else pasted_path(output)
    if path:
        require_replaceable(path)
    pair = options.load_pair(drafter, target, config_file, bare)
    start = starting_point(pair, options.load_config(pair, settings))
    request = calibration_request(
        pair,
        start,
        prompts=options.load_prompts_or_default(prompts, pair, limit, column, all_turns),
        max_new_tokens=max_new_tokens,
        thinking=thinking,
        dtype=dtype,
        answers_from_file=answers_from_file,
        gpus=numbers(gpu, "--gpu"),
        skip_memory_check=skip_memory_check,
    )
    job = start_job(CALIBRATION, request, name=name)
    require_finished(follow(job))
    if found := job.result().found:
        say(table(found.rows))
        say(found.verdict)
    if not found or not found.is_trusted:
        raise Exit(1)
    text = found.applied_to(start).text
    try:
        if path and (aside := write_keeping_earlier(path, text)):
            say(f"The earlier {path.name} is now {aside}.")
    except OSError as error:
        show(text.rstrip())
        raise InputError(f"{path} cannot be written ({error.strerror}), so the config was printed.") from None
    if not path:
        show(text.rstrip())


def traces(clear: Annotated[bool, Option("--clear", help="Delete them. They can be recorded again.")] = False) -> None:
    """Show the space that recorded traces take."""
    from dflash_core.store.traces import clear_traces, trace_files, traces_size_bytes

    if clear:
        say(clear_traces(trace_files()))
    show(
        f"Traces take {human_bytes(traces_size_bytes())} of at most {human_bytes(current_settings().trace_cap_bytes)}."
    )
