"""What a family of drafters must say about itself. Each is one folder, named once in `families/registry.py`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from dflash_core.families import tensor_names
from dflash_core.families.common.drafter import DrafterFiles
from dflash_core.families.common.generate import Sourced
from dflash_core.families.common.gguf_layout import GgufLayout
from dflash_core.families.common.guesses import Guess
from dflash_core.families.common.layout import Layout, StatedConfig
from dflash_core.families.common.proof import Prover
from dflash_core.families.common.releases import Release
from dflash_core.families.common.rule_input import Rule
from dflash_core.families.common.spec import Spec
from dflash_core.families.common.tensors import Shape
from dflash_core.families.kind import Kind
from dflash_core.target.target import Target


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
