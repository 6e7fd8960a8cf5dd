"""Files that torch.save writes."""

import argparse
import os

import torch


def save_state(path, weights, **more):
    """As trainers nest it, beside an optimiser's state that has the same names."""
    moments = {name: torch.ones_like(weight) for name, weight in weights.items()}
    state = {"optimizer": {"state": moments}, "state": {"model": weights}, "args": argparse.Namespace(rate=1)}
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(state | more, path)
    return path


def save_trap(path, weights):
    """Loading it without restriction makes the folder that is returned."""
    sprung = path.parent.parent / "sprung"

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(sprung),)

    save_state(path, weights, trap=Trap())
    torch.load(path, weights_only=False)
    sprung.rmdir()  # So the trap works.
    return sprung
