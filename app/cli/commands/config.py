"""`config`."""

from dataclasses import dataclass
from typing import Annotated, Literal, NoReturn

from typer import Exit, Option

from dflash_core.errors import InputError
from dflash_core.export.layouts import Format, formatted
from dflash_core.finding import errors
from dflash_core.formatting import format_value
from dflash_core.pair.pair import open_model
from dflash_core.review.review import review_config
from dflash_core.target.target import read_target
from dflash_lens.app.cli.options import ConfigFlags, DrafterIfAny, Target, say_findings
from dflash_lens.app.cli.output import say, show_json, table

Layout = Literal["dflash", "specforge", "speculators", "gguf"]


@dataclass(frozen=True)
class DesignFlags:
    family: Annotated[str | None, Option(metavar="NAME", help="To train: dflash, dspark or eagle3.")] = None
    layers: Annotated[int | None, Option(metavar="N", help="To train: the drafter's own layers.")] = None
    taps: Annotated[int | None, Option(metavar="N", help="To train: how many target layers it reads.")] = None
    parameters: Annotated[str | None, Option(metavar="N", help="To train: a budget, such as 500M.")] = None


def config(
    target: Target,
    given: ConfigFlags,
    wanted: DesignFlags,
    drafter: DrafterIfAny = None,
    layout: Annotated[
        Layout, Option("--format", help="The authors' layout, a trainer's, or the keys of a GGUF.")
    ] = "dflash",
) -> None:
    """Print a drafter's config.json, or with no drafter a config to train.

    Guesses, reasons and findings go to standard error. It exits with 1 on an error finding.
    """
    if drafter is None:
        _config_to_train(target, given, wanted, layout)
    if wanted != DesignFlags() or layout == "specforge":
        raise InputError("A drafter has its sizes already. For a config to train, leave the drafter out.")
    pair = given.pair(drafter, target)
    generated = given.config(pair)
    findings = review_config(pair, generated)
    say_findings(findings, pair, generated, Format(layout))
    show_json(formatted(pair, generated, Format(layout)))
    raise Exit(1 if errors(findings) else 0)


def _config_to_train(target: str, given: ConfigFlags, wanted: DesignFlags, layout: Layout) -> NoReturn:
    from dflash_core.designing.design import choices_of, design_for  # With a drafter, `config` must start fast.
    from dflash_core.designing.trainers import HOW_TO_TRAIN, Trainer, cost_text, for_trainer

    if given.file or given.bare or layout == "gguf":
        raise InputError("--config, --bare and --format gguf are for a drafter, but there is none.")
    design = design_for(read_target(open_model(target)), choices_of(**vars(wanted)), given.values)
    trainer = Trainer.SPECULATORS if layout == "speculators" else Trainer.SPECFORGE
    say(table([[name, format_value(design.config[name], 40), why] for name, why in design.reasons.items()]))
    findings = review_config(design.pair, design.config)
    say_findings(findings, design.pair, design.config, Format(layout.replace("specforge", "dflash")))
    say(f"{cost_text(design)} {HOW_TO_TRAIN[trainer]}")
    show_json(for_trainer(design, trainer))
    raise Exit(1 if errors(findings) else 0)
