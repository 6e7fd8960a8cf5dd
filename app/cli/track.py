"""`track`."""

from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.pair.pair import open_model
from dflash_core.target.target import read_target
from dflash_lens.app.cli import options
from dflash_lens.app.cli.options import Json, Target, numbers
from dflash_lens.app.cli.output import dict_table, say, show, show_json

if TYPE_CHECKING:
    from dflash_core.jobs.training.results import TrainingRun


def track(
    sources: Annotated[list[str], Argument(metavar="FOLDER...", help="A trainer's folder, or single checkpoints.")],
    target: Target,
    watch: Annotated[bool, Option("--watch", help="Score each new checkpoint too, until Ctrl-C.")] = False,
    against: Annotated[
        str | None, Option(metavar="mtp|ngram|none|DRAFTER", help="Unset, the target's MTP head if it can run.")
    ] = None,
    config_file: Annotated[str | None, Option("--config", metavar="FILE", help="For every checkpoint.")] = None,
    prompts: options.PromptsFile = None,
    limit: options.Limit = None,
    column: options.PromptColumn = None,
    all_turns: options.AllTurns = False,
    max_new_tokens: options.NewTokens = None,
    drafts: Annotated[int | None, Option(metavar="N", help="Unset, the first checkpoint's own.")] = None,
    thinking: options.Thinking = None,
    dtype: options.DtypeName = "auto",
    answers_from_file: options.AnswersFromFile = False,
    gpu: Annotated[list[str] | None, Option(metavar="N,...", help="GPUs to use. Unset, it takes the CPU.")] = None,
    skip_memory_check: options.SkipMemoryCheck = False,
    trust_remote_code: options.TrustRemoteCode = False,
    jsonl: Annotated[str | None, Option(metavar="FILE", help="Append a line for each checkpoint.")] = None,
    tensorboard: Annotated[str | None, Option(metavar="DIR", help="Write TensorBoard events below it.")] = None,
    name: options.RunName = "",
    as_json: Json = False,
) -> None:
    """Score a training run's checkpoints by replay: is it healthy, and which step is best?"""
    from dflash_core.jobs.job import require_finished
    from dflash_core.jobs.kinds.training import TRAINING, training_request
    from dflash_core.jobs.launch import start_job
    from dflash_core.jobs.training.logs import JsonLinesLog, TensorBoardLog
    from dflash_core.jobs.training.results import load_training
    from dflash_core.measure.training import length_of
    from dflash_lens.app.cli.following import follow

    options.allow_remote_code(trust_remote_code)
    request = training_request(
        sources,
        read_target(open_model(target)),
        against,
        config=options.load_json(pasted_path(config_file)).content if config_file else None,
        prompts=options.load_prompts_or_default(prompts, None, limit, column, all_turns),
        max_new_tokens=max_new_tokens,
        drafts=drafts,
        thinking=thinking,
        dtype=dtype,
        answers_from_file=answers_from_file,
        gpus=numbers(gpu, "--gpu"),
        skip_memory_check=skip_memory_check,
        watch=watch,
    )
    with ExitStack() as stack:
        logs = [
            stack.enter_context(closing(log(pasted_path(path))))
            for log, path in ((JsonLinesLog, jsonl), (TensorBoardLog, tensorboard))
            if path is not None
        ]
        job = start_job(TRAINING, request, name=name)
        stored, told = job.result(), 0

        def tell_news() -> None:
            nonlocal stored, told
            stored = load_training(job.run_id, stored)
            for row in stored.updates[told:]:
                told += 1
                if row.status != "waiting":
                    length = row.score and length_of(row.score)
                    say(f"{row.title}: {row.status}" + (f", acceptance length {length.text()}" if length else ""))
                    for log in logs:
                        log.add(row, stored.curve)

        run = follow(job, tell_news)
        tell_news()
    if as_json and not run.is_bad_input:
        show_json(TRAINING.as_json(job.run_id, details=False))
    elif stored.updates:
        show_training(stored)
    if not (watch and run.status == "stopped"):
        require_finished(run)
    raise Exit(0 if stored.curve.best or watch else 1)


def show_training(stored: "TrainingRun") -> None:
    from dflash_core.jobs.training.results import step_remarks, step_rows

    curve = stored.curve
    serving = ["To serve it:", *stored.commands] if stored.commands else []
    parts = ([dict_table(step_rows(curve))], step_remarks(curve), curve.verdict, serving)
    show("\n\n".join("\n".join(part) for part in parts if part))
