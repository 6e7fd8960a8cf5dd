"""What torch computes on in this process."""

from functools import cache
from typing import Any

import torch

from dflash_core.decode.delta_rule import FusedChain, chain_rule
from dflash_core.decode.target import TargetModel
from dflash_core.runs.reporter import Reporter
from dflash_core.store.facts import RunFacts

SLOW_PATH_WARNING = (
    "flash-linear-attention is not installed, so this hybrid's linear-attention layers run as plain PyTorch, which is "
    "slower on a GPU, for the baseline too. Install DFlash Lens with its `kernels` extra."
)


@cache
def why_no_cuda() -> str | None:
    if not torch.cuda.is_available():
        if not torch.backends.cuda.is_built():
            return f"torch {torch.__version__} is a build without CUDA"
        return f"torch {torch.__version__} cannot start CUDA, most often because the driver is older than it needs"
    try:
        torch.ones(1, device="cuda").item()  # A build that lacks this card's architecture fails only here.
    except RuntimeError as error:
        if "out of memory" not in str(error):
            return str(error).strip().partition("\n")[0].rstrip(".")
    return None


def compute_device() -> torch.device:
    """Also switches cuDNN attention off: it builds a plan for each new shape, and every step has a new key length."""
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cpu" if why_no_cuda() else "cuda")


def used_gpu_names() -> list[str]:
    """The names of the GPUs that have held a tensor of this process."""
    count = 0 if why_no_cuda() else torch.cuda.device_count()
    return [torch.cuda.get_device_name(index) for index in range(count) if torch.cuda.max_memory_allocated(index)]


def kernels(target: TargetModel, device_type: str) -> str:
    """Describe the kernels that run the target, for the run's record."""
    if not target.is_hybrid:
        return "; ".join(["PyTorch", *(f"from the Hub: {name}" for name in _from_the_hub(target.model))])
    if not isinstance(chain_rule(device_type), FusedChain):
        return "PyTorch, without flash-linear-attention"
    return "flash-linear-attention for prefills, plain steps and chains; PyTorch for trees"


def _from_the_hub(model: Any) -> list[str]:
    """transformers fetches kernels for common layers on a GPU, where the operator has allowed that."""
    if not model.use_kernels:
        return []
    from kernels import get_kernelized_layers

    found = get_kernelized_layers(model)
    return sorted({str(each.repo) for each in (*found.layers.values(), *found.funcs.values())})


def report_kernels(target: TargetModel, reporter: Reporter) -> None:
    device_type = compute_device().type
    reporter.add_facts(RunFacts(kernels=kernels(target, device_type)))
    if target.is_hybrid and device_type == "cuda" and not isinstance(chain_rule(device_type), FusedChain):
        reporter.note(SLOW_PATH_WARNING)
