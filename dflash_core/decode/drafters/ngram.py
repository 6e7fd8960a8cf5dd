"""N-gram lookup: propose what followed the longest earlier match of the text's end, as vLLM does."""

from torch import Tensor

from dflash_core.decode.speculation import Speculation
from dflash_core.decode.tree import Tree, chain
from dflash_core.runs.request import NGRAM_SIZES


class NgramLookup:
    taps: tuple[int, ...] = ()

    def begin(self, first_token: int, capacity: int) -> "_Text":
        return _Text(first_token)


class _Text:
    def __init__(self, first_token: int) -> None:
        self.tokens = [first_token]
        self.followed_at: dict[tuple[int, ...], int] = {}
        """For each n-gram, the position of the token after its first occurrence."""

    def _endings(self) -> list[tuple[int, ...]]:
        """Longest first."""
        return [tuple(self.tokens[-size:]) for size in reversed(NGRAM_SIZES) if size <= len(self.tokens)]

    def extend(self, taps: Tensor | None, following: Tensor) -> None:
        for token in following.tolist():
            for ending in self._endings():
                self.followed_at.setdefault(ending, len(self.tokens))
            self.tokens.append(token)

    def propose(self, anchor: Tensor, speculation: Speculation, room: int) -> tuple[Tree, None]:
        start = next(filter(None, map(self.followed_at.get, self._endings())), len(self.tokens))
        return chain(anchor, anchor.new_tensor(self.tokens[start : start + min(room, speculation.drafts)])), None
