"""`choose`."""

from typing import Annotated

from typer import Argument, Option

from dflash_core.choosing.kind import CHOICE, choice_request
from dflash_core.engines.registry import engine_named
from dflash_core.errors import InputError
from dflash_core.formatting import join_truncated
from dflash_core.jobs.job import require_finished
from dflash_core.pair.pair import ConfiguredPair, open_model
from dflash_core.runs.contender import method_inside
from dflash_core.runs.request import Method
from dflash_core.target.target import read_target
from dflash_lens.app.cli.jobs import BenchFlags
from dflash_lens.app.cli.options import ConfigFlags, Json, Many, Target
from dflash_lens.app.cli.output import say, show_json
from dflash_lens.app.cli.results import show_choices


def choose(
    target: Target,
    given: ConfigFlags,
    flags: BenchFlags,
    drafters: Annotated[Many, Argument(metavar="[DRAFTER]...", help="Of any families, each under its config.")] = None,
    mtp: Annotated[bool | None, Option("--mtp/--no-mtp", help="The target's own head. Unset, if it can run.")] = None,
    ngram: Annotated[bool, Option("--ngram/--no-ngram", help="Lookup in the text so far.")] = True,
    price_per_hour: Annotated[
        float | None, Option(metavar="X", help="The machine's, for the cost of a million tokens.")
    ] = None,
    usual_load: Annotated[
        int | None, Option(metavar="N", help="The requests at once that a fixed draft length is chosen for.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Set drafters, the target's MTP head and n-gram lookup side by side, and say which to ship.

    Without --drafts, each runs at 1, 3, 7 and every drafter's own length. With several loads, such as --concurrency
    1,8,32, it gives the best at each, and on vLLM tries a schedule of draft lengths.
    """
    pair = given.pair(drafters[0], target) if drafters else None
    if given != ConfigFlags() and not pair:
        raise InputError("--config, --bare and --set are for the first drafter, but there is none.")
    config = given.config_if_any(pair) if pair else None
    first = [ConfiguredPair(pair, config) if config else pair.drafter.checkpoint.location] if pair else []
    opened = pair.target if pair else read_target(open_model(target))
    if mtp is None:
        cause = engine_named(flags.engine).why_no_mtp(opened)
        mtp = cause is None
        if cause:
            say(f"note: MTP is left out. {cause}")
    if not drafters and opened.checkpoint.drafters_beside:
        say(
            f"note: These drafters are published with it: {join_truncated(list(opened.checkpoint.drafters_beside), 8)}."
        )
    methods = [method for method, takes_part in ((method_inside(opened), mtp), (Method.NGRAM, ngram)) if takes_part]
    options = flags.request_fields(pair, opened) | {"price_per_hour": price_per_hour, "usual_load": usual_load}
    request = choice_request(opened, [*first, *(drafters or [])[1:], *methods], **options)
    results = flags.measure(CHOICE, request)
    if as_json and not results.run.is_bad_input:
        show_json(CHOICE.as_json(results.run.id, details=False))
    else:
        show_choices(results)
    require_finished(results.run)
