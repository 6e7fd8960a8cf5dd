"""`adapt`."""

from typing import Annotated

from typer import Exit, Option

from dflash_core.adapting.kind import ADAPTATION
from dflash_core.adapting.request import adapt_request
from dflash_core.adapting.verdict import Outcome
from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.errors import InputError
from dflash_core.export.export import destination_for
from dflash_core.jobs.job import require_finished
from dflash_lens.app.cli.jobs import JobFlags, follow
from dflash_lens.app.cli.options import ConfigFlags, Drafter, Json, Target, input_files
from dflash_lens.app.cli.output import say, show_json
from dflash_lens.app.cli.results import show_adaptation


def adapt(
    drafter: Drafter,
    target: Target,
    output: Annotated[str, Option("--output", "-o", metavar="DIR", help="The folder that a better drafter goes to.")],
    given: ConfigFlags,
    flags: JobFlags,
    keep: Annotated[str | None, Option(metavar="FILE", help="Prompts that must not get worse, to mix in.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Train for so many steps.")] = None,
    minutes: Annotated[float | None, Option(metavar="N", help="Train for so long, not counting the trace.")] = None,
    learning_rate: Annotated[float | None, Option(metavar="X", help="Unset, 0.4 ÷ the hidden size.")] = None,
    seed: Annotated[int, Option(metavar="N", help="For the split and the order of training.")] = 0,
    export_anyway: Annotated[bool, Option("--export-anyway", help="Even if it is not shown to be better.")] = False,
    force: Annotated[bool, Option("--force", help="Replace an earlier export, or move a drafter aside.")] = False,
    hand_over: Annotated[
        bool, Option("--hand-over", help="Train nothing, and write what speculators needs to train on several GPUs.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Train a drafter further on the target's answers to your prompts, and export it if it is better.

    The same command goes on after a stop. It exits with 1 unless the drafter got better and no kept prompts got worse.
    """
    if not (flags.prompts or flags.trace_folder):
        raise InputError("Give the prompts to adapt to: 100 or more, like the traffic that it will serve.", "--prompts")
    pair, folder = given.pair(drafter, target), pasted_path(output)
    if not hand_over:
        destination_for(pair, folder, force, input_files(given.file))
    request = adapt_request(
        pair,
        given.config(pair),
        keep=flags.read_prompts(keep) if keep else (),
        output=str(folder),
        overwrite=force,
        export_anyway=export_anyway,
        hand_over=hand_over,
        steps=steps,
        minutes=minutes,
        learning_rate=learning_rate,
        seed=seed,
        **flags.request_fields(pair, pair.target),
    )
    job = flags.start(ADAPTATION, request)
    say(request.split_text)
    run, stored = follow(job), job.result()
    if not as_json:
        show_adaptation(stored)
    elif not run.is_bad_input:
        show_json(ADAPTATION.as_json(job.run_id, details=False))
    if stored.can_export_anyway:
        say("note: With --export-anyway, the same command exports the chosen step without training again.")
    require_finished(run)
    found = stored.facts.adaptation
    raise Exit(1 if found and (found.outcome is not Outcome.BETTER or found.kept_got_worse) else 0)
