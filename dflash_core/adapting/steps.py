"""The best step so far, as a drafter in the run's folder."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from dflash_core.config.config import Config
from dflash_core.decode.stored_tensors import TORCH_TYPES
from dflash_core.export.scratch import require_room
from dflash_core.pair.export_mark import CONFIG, WEIGHTS
from dflash_core.pair.pair import Pair
from dflash_core.target.borrowed import FLOATS


def as_stored(weights: dict[str, Tensor], pair: Pair) -> dict[str, Tensor]:
    """Copies in the parent's dtype, or in bfloat16 for a quantised one. A step is judged as it will be served."""
    largest = max(pair.drafter.checkpoint.tensors, key=lambda each: (each.dtype not in ("I64", "BOOL"), each.elements))
    dtype = TORCH_TYPES[largest.dtype] if largest.dtype in FLOATS else torch.bfloat16
    return {name: w.detach().to(dtype, copy=True) if w.is_floating_point() else w for name, w in weights.items()}


def save_step(folder: Path, weights: dict[str, Tensor], config: Config, step: int) -> None:
    """A kill at any moment leaves one whole step, and its file says which."""
    folder.mkdir(parents=True, exist_ok=True)
    require_room(part := folder / "weights.part", sum(each.nbytes for each in weights.values()))
    named = {config.family.exported_name(name, False): each.contiguous() for name, each in weights.items()}
    save_file(named, part, {"format": "pt", "step": str(step)})
    part.replace(folder / WEIGHTS)
    part.write_text(config.text, encoding="utf-8")
    part.replace(folder / CONFIG)


def saved_step(folder: Path) -> int | None:
    try:
        with safe_open(folder / WEIGHTS, "pt") as file:
            return int(file.metadata()["step"]) if (folder / CONFIG).exists() else None
    except (OSError, SafetensorError, KeyError, TypeError, ValueError):
        return None
