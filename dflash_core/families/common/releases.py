"""A published drafter's sizes and hidden settings."""

from dataclasses import dataclass
from typing import Any

from dflash_core.target.target import Target


@dataclass(frozen=True)
class Release:
    name: str
    source: str
    drafter: dict[str, Any]
    target: dict[str, Any]
    settings: dict[str, Any]

    def is_for(self, target: Target) -> bool:
        return self.target == {
            "model_type": target.model_type,
            "hidden_size": target.hidden_size,
            "num_hidden_layers": target.num_hidden_layers,
            "vocab_size": target.vocab_size,
        }
