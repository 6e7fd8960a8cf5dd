"""What headers and the engines' loaders say, without a job."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dflash_core.checkpoint.files import Progress, no_progress
from dflash_core.config.config import Config
from dflash_core.designing.design import choices_of, design_for
from dflash_core.designing.trainers import Trainer, costs, for_trainer
from dflash_core.engines.registry import SERVERS, ask_servers
from dflash_core.engines.serving import plan_engines, served_name, setting_for
from dflash_core.errors import InputError
from dflash_core.families.engines import LOADERS
from dflash_core.hardware.cards import given_cards, own_cards
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import Pair, open_model
from dflash_core.review.with_answers import Review, review_with_answers
from dflash_core.runs.contender import Contender
from dflash_core.runs.request import Dtype
from dflash_core.target.target import read_target


def check(pair: Pair, config: Config | None = None, *, engine: str | None = None) -> Review:
    """The findings and each engine's verdict by our rules, or those for one `engine`."""
    if engine not in (None, *LOADERS):
        raise InputError(f"engine must be one of {', '.join(LOADERS)}, not {engine!r}.")
    return review_with_answers(pair, config, {}).for_engine(engine)


def ask_engines(
    pair: Pair, config: Config | None = None, *, engines: Sequence[str] = (), progress: Progress = no_progress
) -> Review:
    """Review as `review_config` does, and ask the installed engines' own loaders: those named, or else all."""
    return review_with_answers(pair, config, ask_servers(pair, config, engines, progress))


@dataclass(frozen=True)
class EnginePlan:
    """By arithmetic. None is unknown."""

    fits: bool | None
    need_bytes: int | None
    gpus: int | None
    verdict: str
    command: list[str] | None
    """For a server, unless the setting does not fit."""


def plan(
    pair: Pair,
    config: Config | None = None,
    *,
    card: str | None = None,
    gpu_memory_gb: float | None = None,
    gpus: int | None = None,
    concurrency: int = 1,
    context_length: int | None = None,
    drafts: int | None = None,
    dtype: Dtype = "auto",
    kv_cache_dtype: str = "auto",
) -> dict[str, EnginePlan]:
    """Whether that setting fits, by engine. With no card, for this machine's GPUs."""
    generated = generate_config(pair) if pair.drafter.kind.has_config else None
    contender, is_edited = Contender.of(pair, config or generated), config not in (None, generated)
    given = {"concurrency": concurrency, "context_length": context_length, "drafts": drafts}
    setting = setting_for(contender, dtype=dtype, kv_cache_dtype=kv_cache_dtype, **given)
    served = {each.name: served_name(contender, each.export_formats[0], is_edited) for each in SERVERS}
    return {
        each.engine.name: EnginePlan(
            each.fits,
            each.need_bytes,
            len(each.allocation.cards) if each.allocation else None,
            each.verdict,
            each.command(served[each.engine.name]) if each.engine.is_server and each.fits is not False else None,
        )
        for each in plan_engines(contender, setting, given_cards(card, gpu_memory_gb, gpus) or own_cards(None))
    }


@dataclass(frozen=True)
class ConfigToTrain:
    config: Config
    parameters: int
    reasons: dict[str, str]
    """By field."""
    memory_bytes: dict[str, int]
    """`weights` and one request's `cache` to serve it, and `training`."""
    specforge: dict[str, Any]
    speculators: dict[str, Any]
    """config.json for each trainer."""


def config_to_train(
    target: str | os.PathLike[str],
    *,
    family: str = "dflash",
    layers: int | None = None,
    taps: int | None = None,
    parameters: int | str | None = None,
    values: Mapping[str, Any] | None = None,
) -> ConfigToTrain:
    """A config for a drafter that is still to be trained. `values` sets any other field."""
    opened = read_target(open_model(os.fspath(target)))
    design = design_for(opened, choices_of(family, layers, taps, parameters), values)
    layouts = (for_trainer(design, trainer) for trainer in (Trainer.SPECFORGE, Trainer.SPECULATORS))
    return ConfigToTrain(design.config, design.parameters, design.reasons, costs(design), *layouts)
