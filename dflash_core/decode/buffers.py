"""Key and value storage that is allocated once and rolled back by moving an index."""

from typing import Any

from torch import Tensor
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
