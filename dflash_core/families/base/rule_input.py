"""What a rule gets to look at, and how a rule is declared."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

from dflash_core.families.base.family import Drafter, Rule
from dflash_core.families.base.generate import guesses, known_values
from dflash_core.families.base.guesses import Guess, Release
from dflash_core.families.base.layout import StatedConfig, recorded_origins
from dflash_core.families.base.measured import holding_origins
from dflash_core.families.base.proof import Proof
from dflash_core.families.base.scope import PLAIN_LAYERS, Design, Scope
from dflash_core.families.base.speculators import is_speculators
from dflash_core.finding import Finding
from dflash_core.origins import Origin, Provenance, Sourced
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.target.target import Target


@dataclass(frozen=True)
class RuleInput:
    drafter: Drafter
    target: Target
    file: JsonFile
    """The config under review."""

    @cached_property
    def origins(self) -> dict[str, Provenance]:
        return holding_origins(recorded_origins(self.config), self.drafter.checkpoint, self.target)

    @property
    def measured(self) -> set[str]:
        """The fields that calibration measured.

        Rules based on convention skip them. A tie does not count as measured.
        """
        return {name for name, source in self.origins.items() if source.origin is Origin.MEASURED}

    @cached_property
    def config(self) -> StatedConfig:
        return self.drafter.family.read_beside(self.file.content, self.target)

    @cached_property
    def design(self) -> Design:
        return self.drafter.family.design(self.drafter, self.config)

    @property
    def is_speculators(self) -> bool:
        return is_speculators(self.file.content)

    @property
    def is_gguf(self) -> bool:
        return self.drafter.checkpoint.is_gguf

    @cached_property
    def known(self) -> Sourced:
        return known_values(self.drafter, self.target)

    @property
    def proof(self) -> Proof | None:
        return self.drafter.proof

    @cached_property
    def releases(self) -> list[Release]:
        return self.drafter.family.releases(self.drafter, self.target)

    @cached_property
    def guesses(self) -> dict[str, list[Guess]]:
        return guesses(self.drafter, self.target)

    def likeliest_fix(self, name: str) -> dict[str, Any]:
        """The fix that sets a hidden field to its likeliest value."""
        return {name: self.guesses[name][0].value}

    def fix_for_ids(self, ids: list[int] | None = None) -> dict[str, Any] | None:
        """Set the layer ids to a guess, the likeliest unless one is given. Never for ids that somebody stated."""
        name = "target_layer_ids"
        is_guessed = name in self.origins and self.origins[name].origin is Origin.GUESS
        if is_guessed or name not in (*self.config.values, *self.config.unreadable):
            return {name: ids} if ids else self.likeliest_fix(name)
        return None

    def is_published(self, name: str) -> bool:
        return any(release.settings.get(name, ...) == self.config[name] for release in self.releases)

    def lacks(self, name: str) -> bool:
        """True if the key is absent. A key that is present but unreadable or null has its own finding."""
        return name not in (*self.config.values, *self.config.unreadable, *self.config.nulls)


Check = Callable[[RuleInput], Iterable[Finding]]


def rule(
    knows: tuple[str, ...], understands: Scope = PLAIN_LAYERS, unseen_by: tuple[str, ...] = ()
) -> Callable[[Check], Rule]:
    """Make a rule of a function that yields findings. A family lists the rules that hold for it.

    `knows` names the engines that it was written for. If it finds a fault, any other engine's verdict is unknown.
    It runs only for the drafters that it `understands`. An engine that is asked overrules it, unless it is `unseen_by`
    that engine's loader.
    """
    return lambda check: Rule(check, knows, understands, unseen_by)


def rules_in(*modules: ModuleType) -> list[Rule]:
    return [each for module in modules for each in vars(module).values() if isinstance(each, Rule)]
