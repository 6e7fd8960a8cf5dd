"""What a family of drafters must say about itself. Each is one folder, named once in `families/registry.py`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dflash_core.families import tensor_names
from dflash_core.families.base.drafter import DrafterFiles
from dflash_core.families.base.fields import is_language_models_class
from dflash_core.families.base.gguf_layout import GgufLayout
from dflash_core.families.base.guesses import Guess, Release
from dflash_core.families.base.layout import Layout, StatedConfig
from dflash_core.families.base.proof import Prover, Shape
from dflash_core.families.base.scope import Attention, Design, Scope, attention_of, unmodelled_keys
from dflash_core.families.base.spec import Spec
from dflash_core.families.kind import Kind
from dflash_core.finding import Finding
from dflash_core.formatting import format_value
from dflash_core.origins import Sourced
from dflash_core.parsing.dotted import find
from dflash_core.target.target import Target


@dataclass(frozen=True)
class Rule:
    """One check of a review. `rule`, in rule_input.py, makes these."""

    check: Callable[..., Iterable[Finding]]
    knows: tuple[str, ...]
    """The engines whose source the rule was written from."""
    understands: Scope
    unseen_by: tuple[str, ...]
    """The engines whose loader, asked without weights, cannot see what the rule finds."""


class Family(ABC):
    method: str
    """The servers' name for running it. It also selects the forward pass in `decode/`."""
    kinds: tuple[Kind, ...]
    may_look_like: tuple[Kind, ...] = ()
    """The kinds whose very tensors it can have. Its config then tells it apart."""
    layout: Layout
    """That of its authors, in which DFlash Lens holds and writes a config."""
    gguf: GgufLayout
    spec_type: type[Spec]
    rules: Sequence[Rule]
    attention = Attention.GROUPED
    model_types: tuple[str, ...]
    """Those whose keys and defaults its layout has."""
    builds_trees = False
    """It scores each draft position on its own, which DDTree needs."""

    def plain_name(self, stored_name: str) -> str:
        return tensor_names.plain_name(stored_name)

    def exported_name(self, plain_name: str, is_speculators: bool) -> str:
        return plain_name

    @abstractmethod
    def expected_shapes(self, sizes: Mapping[str, Any], taps: int) -> dict[str, Shape]:
        """Its tensors by plain name, but for an embedding and a head of its own."""

    @abstractmethod
    def prove_options(self, prover: Prover, kind: Kind) -> None:
        """Add what its own tensors prove to the sizes that every family's do."""

    @abstractmethod
    def architectures(self, kind: Kind) -> tuple[str, ...]:
        """The classes that load this kind rightly. The first works in every engine."""

    @abstractmethod
    def models_architecture(self, name: str) -> bool:
        """Whether its rules can judge this class, be it right or wrong. Any other is never rewritten."""

    def is_wrong_architecture(self, name: str, kind: Kind) -> bool:
        return self.models_architecture(name) and name not in self.architectures(kind)

    @abstractmethod
    def usual_values(self, drafter: DrafterFiles) -> Sourced:
        """The fields that follow from being of this family."""

    def dependent_values(self, found: Sourced, from_file: Sourced, ranked: dict[str, list[Guess]]) -> Sourced:
        """The fields that must agree with others, once those are chosen."""
        return {}

    def releases(
        self, drafter: DrafterFiles, target: Target, among: tuple[Release, ...] | None = None
    ) -> list[Release]:
        """The published drafters with these shapes and this target."""
        return []

    @abstractmethod
    def conventions(self, drafter: DrafterFiles, target: Target) -> dict[str, list[Guess]]:
        """For each hidden field, the values that trainers use, likeliest first."""

    @abstractmethod
    def in_own_layout(self, document: dict[str, Any]) -> dict[str, Any]:
        """Any trainer's config in `layout`. The same object if it is in that already. Unknown keys are kept."""

    @abstractmethod
    def to_speculators(self, config: StatedConfig, target: Target) -> dict[str, Any]: ...

    def lost_in_speculators(self, config: StatedConfig) -> str | None:
        return None

    @abstractmethod
    def not_implemented(self, drafter: DrafterFiles, config: StatedConfig) -> list[str]:
        """The settings that the built-in engine would ignore."""

    def read(self, document: dict[str, Any]) -> StatedConfig:
        return self.layout.read(self.in_own_layout(document))

    def read_beside(self, document: dict[str, Any], target: Target) -> StatedConfig:
        """For a family in which the target decides what a key means."""
        return self.read(document)

    def unmodelled_values(self, config: StatedConfig) -> list[str]:
        """The fields whose values make a drafter that is not modelled."""
        return []

    def design(self, drafter: DrafterFiles, config: StatedConfig | None) -> Design:
        """A config that names a language model's class was copied from its target, so its model type says nothing."""
        document = config.document if config else {}
        named = next(iter(config["architectures"] or ()), None) if config else None
        attention = attention_of(drafter.proof.weights if drafter.proof else (), document)
        keys = [*unmodelled_keys(document), *(self.unmodelled_values(config) if config else ())]
        is_other_type = config and config["model_type"] not in (None, *self.model_types)
        if is_other_type and named and not is_language_models_class(named):
            keys.append("model_type")
        unmodelled = [
            not drafter.kind.is_modelled and f"a {drafter.kind.label}",
            named and not self.models_architecture(named) and f"the class {format_value(named)}",
            attention is not self.attention and attention.value,
            *(f"{key} {format_value(find(document, key), 40)}" for key in keys),
        ]
        return Design(named, attention, tuple(keys), tuple(str(each) for each in unmodelled if each))


@dataclass(frozen=True, eq=False)
class Drafter(DrafterFiles):
    family: Family

    @cached_property
    def stated(self) -> StatedConfig | None:
        return self.family.read(self.config.content) if self.config else None
