"""A file of hidden states as vLLM writes one, and as speculators stores it for training."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from dflash_core.engines.vllm_extraction import ids_of
from dflash_core.errors import InputError
from dflash_core.replay.trace_file import States, piece_tokens
from dflash_core.target.target import Target

SCALES = "hidden_states_scales"
"""speculators can store states in FP8, with a scale for each token."""


def read_states(path: Path, tokens: list[int], layers: Sequence[int], target: Target) -> States:
    """The outputs at `tokens`, with which the file must begin. `layers` are those that it is said to hold."""
    try:
        with safe_open(path, "pt") as file:
            held, states = file.get_tensor("token_ids").tolist(), file.get_slice("hidden_states")
            (positions, count, width), is_scaled = states.get_shape(), SCALES in file.keys()  # noqa: SIM118
            dtype = torch.bfloat16 if is_scaled else states[:1].dtype
    except (SafetensorError, OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as vLLM's hidden states: {error}.") from None
    if held[: len(tokens)] != tokens or positions != len(held):
        raise InputError(f"{path} holds the states of other tokens than were asked for.")
    if width != target.hidden_size:
        raise InputError(
            f"The states in {path} are {width:,} wide, but those of {target.checkpoint.name} are "
            f"{target.hidden_size:,}. They are another model's."
        )
    if count != len(layers) or max(layers) >= target.num_hidden_layers:
        raise InputError(
            f"{path} holds {count} layers, which cannot be those with the ids {ids_of(layers)}. Give every id that "
            f"vLLM was started with. speculators adds the last, {target.num_hidden_layers}, by itself.",
            "--trace-layers",
        )

    def pieces() -> Iterator[Tensor]:
        for start in range(0, len(tokens), step := piece_tokens(count)):
            part = slice(start, min(len(tokens), start + step))
            with safe_open(path, "pt") as file:  # For each piece, so that the pages read so far are let go.
                piece = file.get_slice("hidden_states")[part]
                yield (piece.float() * file.get_slice(SCALES)[part]).to(dtype) if is_scaled else piece

    return States(layers, width, dtype, pieces())
