"""The sizes of a drafter that is still to be trained: a release's for this target, or else what releases share."""

from dflash_core.families.base.guesses import Guess, Release
from dflash_core.families.dflash.guesses import USUAL_TAPS, published_releases
from dflash_core.target.target import Target

USUAL_LAYERS, EAGLE3_TAPS = 5, 3
HEAD_DIM, MOST_HEADS, QUERIES_A_KEY = 128, 32, 4
MLP_STEP = 64
"""An MLP's width is a multiple of this, so that it can be split over cards."""


def release_for(target: Target) -> Release | None:
    """The latest plain DFlash drafter that was published for a target of this architecture."""
    return next((r for r in reversed(published_releases()) if r.is_for(target) and not r.drafter["dflash2"]), None)


def usual_sizes(target: Target, method: str) -> dict[str, Guess]:
    """By config.json's names, and `taps`. A drafter's attention is its own, so no head size is the target's."""
    if release := release_for(target):
        sizes = {name: Guess(value, f"as in {release.name}") for name, value in release.drafter.items()}
        del sizes["dflash2"]
    else:
        sizes = _conventions(target)
    sizes["hidden_size"] = Guess(target.hidden_size, "the target's, whose embedding and states it reads")
    if method == "eagle3":
        sizes["num_hidden_layers"] = Guess(1, "EAGLE-3 has one layer")
        sizes["taps"] = Guess(EAGLE3_TAPS, "EAGLE-3 reads three layers")
    sizes["taps"] = Guess(min(sizes["taps"].value, target.num_hidden_layers), sizes["taps"].reason)
    return sizes


def _conventions(target: Target) -> dict[str, Guess]:
    hidden = target.hidden_size
    counts = [count for count in (4, 8, 16, MOST_HEADS) if hidden % count == 0] or [QUERIES_A_KEY]
    heads = next((count for count in counts if count * HEAD_DIM >= hidden), counts[-1])
    fewer = "" if heads == MOST_HEADS else f"; {heads} span this narrower target"
    own_mlp = None if target.num_experts else target.intermediate_size
    mlp = Guess(3 * hidden + -3 * hidden % MLP_STEP, "three times the hidden size, as in the drafter for Llama 3.1 8B")
    if own_mlp and own_mlp <= 4 * hidden:
        mlp = Guess(own_mlp, "the target's MLP width, as in most published drafters")
    return {
        "intermediate_size": mlp,
        "num_hidden_layers": Guess(USUAL_LAYERS, "as in most published drafters"),
        "num_attention_heads": Guess(heads, f"most published drafters have {MOST_HEADS}, whatever their target{fewer}"),
        "num_key_value_heads": Guess(heads // QUERIES_A_KEY, "one for four query heads, as in most published drafters"),
        "head_dim": Guess(HEAD_DIM, "as in most published drafters, whatever their target"),
        "taps": Guess(USUAL_TAPS, "as in most published drafters"),
    }
