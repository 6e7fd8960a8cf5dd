"""Key and value storage that is allocated once and rolled back by moving an index."""

from typing import Any

from torch import Tensor
from torch.nn.functional import pad
from transformers.cache_utils import DynamicLayer


class PreallocatedLayer(DynamicLayer):
    """One attention layer's cache. A sliding layer keeps every position too, so any rollback is exact."""

    keys: Tensor  # [batch, kv_heads, capacity, head_dim]
    values: Tensor

    def __init__(self, capacity: int, window: int | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.capacity, self.window, self.length = capacity, window, 0
        self.is_sliding = window is not None

    @property
    def first_visible(self) -> int:
        """The earliest position that the next token can attend to."""
        return max(0, self.length - self.window + 1) if self.window else 0

    def use(self, keys: Tensor, values: Tensor) -> None:
        """Write into this storage, and allocate none."""
        self.keys, self.values, self.is_initialized = keys, values, True

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            self.keys = key_states.new_empty(*key_states.shape[:2], self.capacity, key_states.shape[3])
            self.values = value_states.new_empty(*value_states.shape[:2], self.capacity, value_states.shape[3])
            self.is_initialized = True
        first, start = self.first_visible, self.length
        self.length += key_states.shape[2]
        self.keys[:, :, start : self.length] = key_states
        self.values[:, :, start : self.length] = value_states
        return self.keys[:, :, first : self.length], self.values[:, :, first : self.length]

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.length + query_length - self.first_visible, self.first_visible

    def get_seq_length(self) -> int:
        return self.length

    def gather(self, start: int, positions: Tensor) -> None:
        """Move the entries at `positions` to stand in a row from `start`."""
        positions = positions.to(self.keys.device)
        for store in (self.keys, self.values):
            store[:, :, start : start + len(positions)] = store[:, :, positions]

    def repeat(self, rows: int, capacity: int) -> None:
        """Turn its one row into so many, with room for so many positions."""
        self.capacity = capacity
        if self.is_initialized:
            self.keys, self.values = (
                pad(store, (0, 0, 0, capacity - store.shape[2])).repeat(rows, 1, 1, 1)
                for store in (self.keys, self.values)
            )

    def take_rows(self, other: "PreallocatedLayer", rows: list[int], lengths: list[int]) -> None:
        """Copy the rows of `other` to `rows`. This layer's rows have `lengths`, and are padded on the left."""
        if not self.is_initialized:
            self.keys, self.values = (
                store.new_zeros(len(lengths), store.shape[1], self.capacity, store.shape[3])
                for store in (other.keys, other.values)
            )
            self.is_initialized, self.length = True, max(lengths)
        for own, given in ((self.keys, other.keys), (self.values, other.values)):
            for row, source in zip(rows, given, strict=True):
                own[row, :, self.length - lengths[row] : self.length] = source[:, : lengths[row]]

    def keep_rows(self, rows: list[int]) -> None:
        """Each of `rows` stays where it is, or moves to the place of one that is dropped."""
        for store in (self.keys, self.values):
            for place, row in enumerate(rows):
                if place != row:
                    store[place, :, : self.length] = store[row, :, : self.length]
        self.keys, self.values = self.keys[: len(rows)], self.values[: len(rows)]
