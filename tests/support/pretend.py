"""Two pretend accelerators: real CPU values behind tensors that claim another device, and that refuse to mix.

Installing them changes torch for the whole process, so they are used in a process of their own.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
KIND = "privateuseone"
COPIES = (aten.copy_, aten._to_copy, aten._has_compatible_shallow_copy_type)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
# Their result, or its shape, depends on the values, so the host waits for the device.
WAITING = (aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2, aten.is_nonzero)
reads = []


class MixedDevicesError(RuntimeError):
    pass


class Pretend(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values, device):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=device, **layout)
        tensor.on_cpu = values
        return tensor

    def __init__(self, values, device):
        pass

    def __repr__(self):
        return f"Pretend({self.on_cpu}, {self.device})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return run(func, args, kwargs or {})


def numbered(device):
    device = torch.device(device)
    return torch.device(KIND, device.index or 0) if device.type == KIND else device


def mapped(change, x):
    """An operation's arguments and results nest only in lists and tuples, and torch's own tree_map is slow."""
    return [mapped(change, each) for each in x] if isinstance(x, list | tuple) else change(x)


def run(func, args, kwargs):
    operation = func.overloadpacket
    tensors = []

    def unwrapped(x):
        if isinstance(x, torch.Tensor):
            tensors.append(x)
        return x.on_cpu if isinstance(x, Pretend) else x

    plain_args, plain_kwargs = mapped(unwrapped, args), {name: mapped(unwrapped, x) for name, x in kwargs.items()}
    # As on CUDA, a CPU tensor may stand beside others only as a scalar or as an index.
    indices = [x for x in args[1] if x is not None] if operation in INDEXING else []
    placed = [x for x in tensors if isinstance(x, Pretend) or (x.dim() and not any(x is index for index in indices))]
    if len({x.device for x in placed}) > 1 and operation not in COPIES:
        raise MixedDevicesError(f"{func} got tensors on {sorted({str(x.device) for x in placed})}")
    device = numbered(kwargs.get("device") or (placed or tensors or [torch.empty(0)])[0].device)
    if any(isinstance(x, Pretend) for x in tensors) and (
        operation in WAITING
        or (device.type == "cpu" and operation in COPIES)
        or any(index.dtype == torch.bool for index in indices)
    ):
        reads.append(str(func))
    if device.type == KIND and kwargs.get("device"):
        plain_kwargs["device"] = torch.device("cpu")
    owners = {id(x.on_cpu): x for x in tensors if isinstance(x, Pretend)}

    def wrapped(x):
        if not isinstance(x, torch.Tensor) or device.type != KIND:
            return x
        return owners[id(x)] if id(x) in owners and func._schema.is_mutable else Pretend(x, device)

    result = func(*plain_args, **plain_kwargs)
    return tuple(map(wrapped, result)) if isinstance(result, tuple) else mapped(wrapped, result)


class Factories(TorchDispatchMode):
    """Catches what makes a tensor on a pretend device from none that is on one."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return run(func, args, kwargs or {})


def install():
    """Before the code under test is imported. Tensor subclasses cannot be viewed under inference_mode."""
    _setup_privateuseone_for_python_backend()
    torch.inference_mode = torch.no_grad
    library = install.library = torch.library.Library("aten", "IMPL")
    # torch.tensor() and indexing by a list go past dispatch modes, straight to the backend.
    for func in (aten.empty.memory_format, aten.empty_strided.default):
        library.impl(func, lambda *args, func=func, **kwargs: run(func, args, kwargs), "PrivateUse1")
    library.impl(
        aten._copy_from.default, lambda source, to, *_: run(aten.copy_.default, (to, source), {}), "PrivateUse1"
    )
