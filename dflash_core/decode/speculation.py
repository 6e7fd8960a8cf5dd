"""What the decoder needs of a way of drafting."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from dflash_core.decode.tree import Tree


class Drafting(Protocol):
    """One sequence's drafting. Only accepted tokens enter, so nothing is ever rolled back."""

    def extend(self, taps: Tensor | None, following: Tensor) -> None:
        """Add the next positions: the target's tapped states there, and the token that follows each."""

    def propose(self, anchor: Tensor, speculation: "Speculation", room: int) -> tuple[Tree, Tensor | None]:
        """Drafts under the last token that was added, at most `room` deep, with their logits if it has any."""


class DraftSource(Protocol):
    @property
    def taps(self) -> tuple[int, ...]:
        """The target layers that it reads."""

    def begin(self, first_token: int, capacity: int) -> Drafting: ...


@dataclass(frozen=True)
class Speculation:
    source: DraftSource
    drafts: int
    tree_budget: int = 0
    min_confidence: float = 0.0
    """A drafter that rates its drafts stops before the first one below this."""
