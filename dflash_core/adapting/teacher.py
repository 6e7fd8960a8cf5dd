"""The target's own probabilities without the target: from its last layer's output, its last norm and its head."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear, rms_norm

from dflash_core.checkpoint.files import no_progress
from dflash_core.decode.stored_tensors import stored_tensors
from dflash_core.replay.trace_file import TracedPrompt
from dflash_core.target.target import Target

FINAL_NORM = re.compile(r"(model\.|language_model\.)*norm\.weight")
STORED_LESS_ONE = re.compile(r"gemma[23]?(_text)?|qwen3_5\w*|qwen3_next")
"""The model types whose norms multiply by 1 + weight. A GGUF has the 1 added."""
CHECKED_ANSWERS, CHECKED_TOKENS = 8, 32
LEAST_AGREEMENT = 0.5
"""Answers from a file agree with the target only so far. With a wrong norm hardly any token does."""


@dataclass(frozen=True)
class Teacher:
    layer: int
    norm: Tensor
    eps: float

    def states(self, sequence: TracedPrompt, positions: Tensor) -> Tensor:
        """What the head reads at these positions of an answer, to choose the token after each."""
        outputs = sequence.outputs([self.layer], slice(sequence.prompt_length, None))
        return rms_norm(outputs[positions - sequence.prompt_length].float(), self.norm.shape, self.norm, self.eps)


def teacher_of(target: Target, head: Tensor, sequences: Sequence[TracedPrompt]) -> Teacher | None:
    """None unless it gives the traced answers back, as it will not for a target with another kind of last norm."""
    files = target.checkpoint
    if not (found := [each for each in files.tensors if FINAL_NORM.fullmatch(each.usual_name)]):
        return None
    ((_, norm),) = stored_tensors(files, files.fetch(no_progress), found[:1])
    is_less_one = bool(STORED_LESS_ONE.fullmatch(target.model_type or "")) and not files.is_gguf
    teacher = Teacher(
        target.num_hidden_layers - 1, norm.to(head.device).float() + is_less_one, target.rms_norm_eps or 1e-6
    )
    agreements = []
    for each in sequences[:CHECKED_ANSWERS]:
        positions = torch.arange(each.prompt_length, len(each.tokens) - 1, device=head.device)[:CHECKED_TOKENS]
        chosen = linear(teacher.states(each, positions).to(head.dtype), head).argmax(-1)
        agreements.append(chosen == each.tokens[positions + 1])
    return teacher if torch.cat(agreements).float().mean() >= LEAST_AGREEMENT else None
