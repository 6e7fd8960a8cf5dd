"""What the probes of all engines share: reading the question, sorting errors, and writing the answer."""

import gc
import json
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from torch import nn

Answer = dict[str, Any]
"""The fields of `Answer` in DFlash Lens. A probe fills them in as it goes, so an error keeps what was found."""
Ask = Callable[[Path, dict[str, Any], Answer], None]
STAGE = "stage"
"""A probe notes under this key of the answer how far it is, which decides what an error means."""
READING_DRAFTER, BUILDING_DRAFTER = "reading", "building"
"""An error at any other stage says nothing about the drafter."""

_SIZES = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 2}
_MODEL = _SIZES | {"model_type": "qwen3", "head_dim": 64, "vocab_size": 128, "num_hidden_layers": 2}
_CONTROL_FILES = {
    "target": _MODEL | {"architectures": ["Qwen3ForCausalLM"]},
    "drafter": _MODEL
    | {"architectures": ["DFlashDraftModel"], "dflash_config": {"mask_token_id": 1, "target_layer_ids": [0]}},
}
_CONTROL_TENSORS = {name: ["BF16", [128, 128]] for name in ("fc.weight", "layers.0.self_attn.q_proj.weight")}
_CONTROL = {"method": "dflash", "drafts": 1, "is_quantised": False, "trust_remote_code": False}


def answer_once(prepare: Callable[[], Ask]) -> NoReturn:
    """Answer in the folder that the command line names. Collecting an engine's garbage would take seconds."""
    gc.disable()
    write_answer(Path(sys.argv[1]), prepare())
    os._exit(0)


def write_answer(folder: Path, ask: Ask) -> None:
    answer: Answer = {}
    try:
        ask(folder, json.loads((folder / "question.json").read_text()), answer)
    except Exception as error:
        stage = None if isinstance(error, ImportError | MemoryError) else answer.get(STAGE)
        is_refusal = stage == READING_DRAFTER or (stage == BUILDING_DRAFTER and _builds_a_sound_drafter(folder, ask))
        answer["error" if is_refusal else "unknown_because"] = _described(error).replace(f"{folder}/", "")[:600]
    answer.pop(STAGE, None)
    (folder / "answer.json").write_text(json.dumps(answer))


def _builds_a_sound_drafter(folder: Path, ask: Ask) -> bool:
    """If even that fails, this install cannot be asked in this way, and the user's drafter is not to blame."""
    for side, config in _CONTROL_FILES.items():
        (folder / "control" / side).mkdir(parents=True)
        (folder / "control" / side / "config.json").write_text(json.dumps(config))
    try:
        ask(folder / "control", _CONTROL | {"tensors": _CONTROL_TENSORS}, {})
    except Exception:
        return False
    return True


def _described(error: Exception) -> str:
    """pydantic's error is given without its input. An assertion without a message is named by its line."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    text = "; ".join(each["msg"] for each in error.errors()) if hasattr(error, "errors") else str(error)
    text = " ".join(text.split()) or f"{frame.line} ({Path(frame.filename).name}, {frame.name})"
    return f"{type(error).__name__}: {text}"


def rope_of(attention: nn.Module) -> dict[str, Any]:
    """Both servers' rotary modules have these attributes."""
    rope: Any = getattr(attention, "rotary_emb", None)
    if rope is None:
        return {}
    factor = getattr(rope, "scaling_factor", None) or max(getattr(rope, "scaling_factors", [1]))
    return {
        "rope_theta": float(rope.base),
        "rope_factor": float(factor),
        "rope_share": rope.rotary_dim / rope.head_size,
    }


def epsilon_of(model: nn.Module) -> float | None:
    """A norm takes any value when it is built, and fails on it only when it runs."""
    found = next((each.variance_epsilon for each in model.modules() if hasattr(each, "variance_epsilon")), 0.0)
    if not isinstance(found, int | float):
        raise TypeError(f"The norms have an epsilon of {found!r}.")
    return found or None
