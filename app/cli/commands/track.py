"""`track`."""

from contextlib import ExitStack, closing
from typing import Annotated

from typer import Argument, Exit, Option

from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.jobs.job import require_finished
from dflash_core.pair.pair import open_model
from dflash_core.target.target import read_target
from dflash_core.training.curve import length_of
from dflash_core.training.kind import TRAINING, training_request
from dflash_core.training.logs import JsonLinesLog, TensorBoardLog
from dflash_core.training.results import load_training, status_text
from dflash_lens.app.cli import options
from dflash_lens.app.cli.jobs import JobFlags, follow
from dflash_lens.app.cli.options import Json, Target
from dflash_lens.app.cli.output import say, show_json
from dflash_lens.app.cli.results import show_training


def track(
    sources: Annotated[list[str], Argument(metavar="FOLDER...", help="A trainer's folder, or single checkpoints.")],
    target: Target,
    flags: JobFlags,
    watch: Annotated[bool, Option("--watch", help="Score each new checkpoint too, until Ctrl-C.")] = False,
    against: Annotated[
        str | None, Option(metavar="mtp|ngram|none|DRAFTER", help="Unset, the target's MTP head if it can run.")
    ] = None,
    config_file: Annotated[str | None, Option("--config", metavar="FILE", help="For every checkpoint.")] = None,
    drafts: Annotated[int | None, Option(metavar="N", help="Unset, the first checkpoint's own.")] = None,
    keep_best: Annotated[
        str | None, Option(metavar="DIR", help="Export the best step here, before the trainer deletes it.")
    ] = None,
    jsonl: Annotated[str | None, Option(metavar="FILE", help="Append a line for each checkpoint.")] = None,
    tensorboard: Annotated[str | None, Option(metavar="DIR", help="Write TensorBoard events below it.")] = None,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 unless the run is shown to be healthy.")] = False,
    as_json: Json = False,
) -> None:
    """Score checkpoints by replay: is the run healthy, and which step is best? It uses the CPU without --gpu."""
    opened = read_target(open_model(target))
    request = training_request(
        sources,
        opened,
        against,
        config=options.load_json(pasted_path(config_file)).content if config_file else None,
        drafts=drafts,
        **flags.request_fields(None, opened),
        watch=watch,
        keep_best=None if keep_best is None else str(pasted_path(keep_best)),
    )
    inputs = options.input_files(*sources, target, against, config_file, flags.prompts)
    with ExitStack() as stack:
        logs = [
            stack.enter_context(closing(log(pasted_path(path), inputs)))
            for log, path in ((JsonLinesLog, jsonl), (TensorBoardLog, tensorboard))
            if path is not None
        ]
        job = flags.start(TRAINING, request)
        stored, told = job.result(), 0

        def tell_news() -> None:
            nonlocal stored, told
            stored = load_training(job.run_id, stored)
            news, told = [row for row in stored.updates[told:] if row.status != "waiting"], len(stored.updates)
            for row in news:
                length = row.score and length_of(row.score)
                state = ", ".join(filter(None, [status_text(row), row.set_apart]))
                say(f"{row.title}: {state}" + (f", acceptance length {length.text()}" if length else ""))
            for log in logs if news else ():
                log.add(news, stored.curve)

        run = follow(job, tell_news)
        tell_news()
    if as_json and not run.is_bad_input:
        show_json(TRAINING.as_json(job.run_id, details=False))
    elif stored.updates:
        show_training(stored)
    if not (watch and run.status == "stopped"):
        require_finished(run)
    if strict and not stored.curve.health[0]:
        say(f"The strict check fails. {stored.curve.health[1]}")
        raise Exit(1)
    raise Exit(0 if stored.curve.best or watch else 1)
