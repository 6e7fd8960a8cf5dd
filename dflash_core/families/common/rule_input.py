"""What a rule gets to look at, and how a rule is declared."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

from dflash_core.families.common.drafter import DrafterFiles
from dflash_core.families.common.generate import Sourced, known_values
from dflash_core.families.common.guesses import Guess, guesses
from dflash_core.families.common.layout import StatedConfig, recorded_origins
from dflash_core.families.common.proof import Proof
from dflash_core.families.common.releases import Release
from dflash_core.families.common.speculators import is_speculators
from dflash_core.finding import Finding
from dflash_core.origins import Origin, Provenance
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.target.target import Target


@dataclass(frozen=True)
class RuleInput:
    drafter: DrafterFiles
    target: Target
    file: JsonFile
    """The config under review."""
    quantisations: Mapping[str, frozenset[str]]
    """By engine, the `quant_method`s that it loads."""

    @cached_property
    def origins(self) -> dict[str, Provenance]:
        return recorded_origins(self.config)

    @property
    def measured(self) -> set[str]:
        """The fields that calibration measured.

        Rules based on convention skip them. A tie does not count as measured.
        """
        return {name for name, source in self.origins.items() if source.origin is Origin.MEASURED}

    @cached_property
    def config(self) -> StatedConfig:
        return self.drafter.family.read(self.file.content)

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

    def is_published(self, name: str) -> bool:
        return any(release.settings.get(name, ...) == self.config[name] for release in self.releases)

    def lacks(self, name: str) -> bool:
        """True if the key is absent. A key that is present but unreadable or null has its own finding."""
        return name not in (*self.config.values, *self.config.unreadable, *self.config.nulls)


Check = Callable[[RuleInput], Iterable[Finding]]


@dataclass(frozen=True)
class Rule:
    check: Check
    knows: tuple[str, ...]
    """The engines whose source the rule was written from."""


def rule(knows: tuple[str, ...]) -> Callable[[Check], Rule]:
    """Make a rule of a function that yields findings. A family lists the rules that hold for it.

    `knows` names the engines that it was written for. If it finds a fault, any other engine's verdict is unknown.
    """
    return lambda check: Rule(check, knows)


def rules_in(*modules: ModuleType) -> list[Rule]:
    return [each for module in modules for each in vars(module).values() if isinstance(each, Rule)]
