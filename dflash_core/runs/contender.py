"""One way of drafting that a job measures, opened: a drafter under its config, an MTP head, or a lookup."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.config.config import Config, config_of_document
from dflash_core.errors import InputError
from dflash_core.families.base.spec import USUAL_DRAFTS, Spec
from dflash_core.families.mtp.head import Head, bundled_dspark_drafts, mtp_spec, own_head
from dflash_core.families.reading import read_drafter
from dflash_core.pair.content import Opener
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import ConfiguredPair, Pair, open_model
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.runs.request import ContenderRequest, JobRequest, Method
from dflash_core.target.target import Target, read_target


@dataclass(frozen=True, eq=False)
class Contender:
    method: Method
    target: Target
    drafter: ConfiguredPair | None = None
    name: str = ""
    """Set where a run has several drafters."""
    head_files: Checkpoint | None = None
    """An MTP head that is not the target's own."""

    @classmethod
    def of(cls, pair: Pair, config: Config | None, name: str = "") -> "Contender":
        """Only an MTP head has no config."""
        if config is None:
            return cls(Method.MTP, pair.target, name=name, head_files=pair.drafter.checkpoint)
        return cls(Method(config.family.method), pair.target, ConfiguredPair(pair, config), name)

    @property
    def config(self) -> Config | None:
        return self.drafter.config if self.drafter else None

    @property
    def files(self) -> Checkpoint | None:
        """None for what needs nothing but the target."""
        return self.drafter.pair.drafter.checkpoint if self.drafter else self.head_files

    @property
    def location(self) -> str | None:
        return self.files.location if self.files else None

    @cached_property
    def head(self) -> Head | None:
        if self.method is not Method.MTP:
            return None
        return Head(self.head_files, self.target) if self.head_files else own_head(self.target)

    @property
    def spec(self) -> Spec | None:
        """None for a method without a network."""
        if self.drafter:
            return self.drafter.config.spec
        return mtp_spec(self.target) if self.head else None

    @property
    def taps(self) -> tuple[int, ...]:
        return self.spec.target_layer_ids if self.spec else ()

    @property
    def usual_drafts(self) -> int:
        if self.drafter:
            return self.drafter.config.stated.drafts
        return (bundled_dspark_drafts(self.target) if self.method is Method.DSPARK else None) or USUAL_DRAFTS

    @property
    def builds_trees(self) -> bool:
        return self.drafter is not None and self.drafter.config.family.builds_trees

    @property
    def rates_drafts(self) -> bool:
        return self.drafter is not None and bool(self.drafter.config["enable_confidence_head"])


def open_drafter(checkpoint: Checkpoint, target: Target, config: dict[str, Any] | None) -> ConfiguredPair:
    """Under `config` as it stands, or else under its own."""
    if config is None:
        pair = Pair(read_drafter(checkpoint), target)
        return ConfiguredPair(pair, generate_config(pair))
    given = config_of_document(config)
    return ConfiguredPair(Pair(read_drafter(checkpoint, JsonFile("config.json", given.document)), target), given)


def open_borrowing(checkpoint: Checkpoint, target: Target, borrowed: Config | None) -> ConfiguredPair:
    """Under its own config. A bare drafter takes `borrowed`, if that is of its family."""
    pair = Pair(read_drafter(checkpoint), target)
    borrows = borrowed and not (pair.drafter.config or pair.drafter.recorded) and borrowed.family is pair.drafter.family
    return ConfiguredPair(pair, borrowed if borrowed and borrows else generate_config(pair))


def open_contenders(request: JobRequest, opened: Opener = open_model) -> list[Contender]:
    if not request.target:
        raise InputError("This job needs a target.", "--target")
    target = read_target(opened(request.target))

    def contender(asked: ContenderRequest) -> Contender:
        if asked.drafter is None:
            return targets_own(target, asked.method)
        if asked.method is Method.MTP:
            return Contender(Method.MTP, target, name=asked.name, head_files=opened(asked.drafter))
        return Contender.of(*open_drafter(opened(asked.drafter), target, asked.config), asked.name)

    return list(map(contender, request.contenders))


def method_inside(target: Target) -> Method:
    """How a server runs what a target holds under `mtp.`, if it holds anything there."""
    return Method.DSPARK if bundled_dspark_drafts(target) else Method.MTP


def targets_own(target: Target, method: Method) -> Contender:
    """A method that is given no drafter."""
    if method.has_file and method is not method_inside(target):
        raise InputError(f"No {method.label} drafter is given for the method {method}.", "--method")
    return Contender(method, target)


def open_first_drafter(request: JobRequest) -> ConfiguredPair:
    if not (drafters := [each.drafter for each in open_contenders(request) if each.drafter]):
        raise InputError("This job needs a drafter.")
    return drafters[0]
