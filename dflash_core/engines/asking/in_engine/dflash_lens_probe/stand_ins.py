"""What a probe puts in the place of things that no drafter needs: a real process group, and torchvision."""

import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

import torch
from torch.testing._internal.distributed.fake_pg import FakeStore

VISION = "torchvision"


def join_group_of_one() -> None:
    """A real process group listens on a port, even with one member. torch's fake one does not."""
    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    torch.distributed.new_group = lambda *_args, **_kwargs: torch.distributed.group.WORLD


def allow_missing_torchvision() -> None:
    """A multimodal target's class imports it. That class is only looked at here, and never built."""
    if find_spec(VISION) is None:
        from transformers.utils.import_utils import is_torchvision_available

        is_torchvision_available()  # transformers remembers that it is missing.
        sys.meta_path.append(_EmptyVision())


class _EmptyVision(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] == VISION else None

    def exec_module(self, module: ModuleType) -> None:
        def anything(name: str) -> MagicMock:
            if name.startswith("__"):
                raise AttributeError(name)
            return MagicMock()

        vars(module)["__getattr__"] = anything
