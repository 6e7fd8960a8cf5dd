"""What a CUDA graph does, on a CPU: a step's operations are recorded once, and repeated without its Python."""

from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
WAITING = (aten._local_scalar_dense, aten.item, aten.nonzero, aten.masked_select, aten.equal, aten.is_nonzero)


def refuse(*_):
    raise RuntimeError("the host read from the device during a capture")


def mapped(change, x):
    return [mapped(change, each) for each in x] if isinstance(x, list | tuple) else change(x)


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        indices = args[1] if func.overloadpacket in (aten.index, aten.index_put_) else ()
        if func.overloadpacket in WAITING or any(each is not None and each.dtype == torch.bool for each in indices):
            refuse()
        result = func(*args, **kwargs or {})
        self.operations.append((func, args, kwargs or {}, result))
        return result

    def play(self):
        """Returns the new value of each tensor that the step made, by its id. Any other tensor is the very same."""
        made = {}

        def now(x):
            return made.get(id(x), x)

        for func, args, kwargs, recorded in self.operations:
            result = func(*mapped(now, args), **{name: mapped(now, x) for name, x in kwargs.items()})
            pairs = zip(recorded, result, strict=True) if isinstance(result, list | tuple) else [(recorded, result)]
            made.update((id(old), new) for old, new in pairs if isinstance(old, torch.Tensor))
        return made


def record(run):
    with Tape() as tape, patch.object(torch.Tensor, "tolist", refuse):
        outcome = run()

    def replay():
        made = tape.play()
        for each in outcome:
            if each is not None:
                each.copy_(made[id(each)])
        return outcome

    return replay
