"""What each layer may attend to."""

from collections.abc import Iterator

from dflash_core.checkpoint.table import index_ranges
from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.dflash.fields import D
from dflash_core.families.dflash.spec import layer_mask
from dflash_core.families.engines import AUTHORS, PYTORCH_ENGINES, REVIEWED_ENGINES, SGLANG
from dflash_core.finding import ERROR, NO_LOAD, NOTE, WARNING, Finding
from dflash_core.formatting import plural
from dflash_core.parsing.dotted import find
from dflash_core.target.layer_types import SLIDING

NO_WINDOW = "Sliding layers cannot run. llama.cpp's converter makes them full layers, in silence."


def _window_fix(given: RuleInput) -> dict[str, object]:
    window = given.config["sliding_window"] or next(g.value for g in given.guesses["sliding_window"] if g.value)
    return {"use_sliding_window": True, "sliding_window": window}


@rule(knows=PYTORCH_ENGINES)
def a_type_for_each_layer(given: RuleInput) -> Iterator[Finding]:
    kinds = given.config["layer_types"]
    layers = (given.proof.values.get("num_hidden_layers") if given.proof else None) or given.config["num_hidden_layers"]
    if "layer_types" in given.config.places and len(kinds) != layers:
        message = f"layer_types has {len(kinds)} entries for {plural(layers, 'layer')}."
        fix = {"layer_types": (kinds + [kinds[-1]] * layers)[:layers]}
        yield Finding(ERROR, "layer_types", message, NO_LOAD, fix=fix, refused_by=PYTORCH_ENGINES)


@rule(knows=REVIEWED_ENGINES)
def sliding_layers_have_a_window(given: RuleInput) -> Iterator[Finding]:
    if SLIDING not in given.config["layer_types"] or find(given.config.document, D + "use_swa"):
        return
    has_default = "sliding_window" not in given.config.document and not given.is_speculators
    if given.lacks("sliding_window") and has_default and given.config["use_sliding_window"]:
        message = "Some layers are sliding_attention, but there is no sliding_window, so transformers takes 4096."
        consequence, fix = "That is right only if the drafter was trained with it.", _window_fix(given)
        yield Finding(ERROR, "sliding_window", message, consequence, fix, unknown_to=PYTORCH_ENGINES)
    elif given.lacks("sliding_window"):
        message = "Some layers are sliding_attention, but there is no sliding_window."
        yield Finding(ERROR, "sliding_window", message, NO_WINDOW, fix=_window_fix(given), refused_by=PYTORCH_ENGINES)
    elif not given.config["use_sliding_window"] and given.config["model_type"] in ("qwen3", None):
        message = (
            "Some layers are sliding_attention, but Qwen3Config drops the window unless use_sliding_window is true."
        )
        yield Finding(
            ERROR, "use_sliding_window", message, NO_WINDOW, fix=_window_fix(given), refused_by=PYTORCH_ENGINES
        )


@rule(knows=REVIEWED_ENGINES)
def window_takes_effect(given: RuleInput) -> Iterator[Finding]:
    window = given.config["sliding_window"]
    if window and SLIDING not in given.config["layer_types"]:
        kinds = next(
            guess.value for guess in given.guesses["layer_types"] if SLIDING in guess.value or len(guess.value) == 1
        )
        message = (
            f"The window of {window} has no effect, since no layer slides. That takes use_sliding_window: true and "
            "sliding_attention entries in layer_types."
        )
        consequence = "If the drafter was trained with it, acceptance collapses once the context outgrows the window."
        fix = {"layer_types": kinds if SLIDING in kinds else [SLIDING]} | _window_fix(given)
        yield Finding(WARNING, "sliding_window", message, consequence, fix=fix)


@rule(knows=PYTORCH_ENGINES)
def use_swa(given: RuleInput) -> Iterator[Finding]:
    if find(given.config.document, D + "use_swa") and SLIDING not in (given.config.places.get("layer_types") or {}).get(
        "layer_types", ()
    ):
        fix = {name: given.config[name] for name in ("layer_types", "is_causal")} | _window_fix(given)
        message = "Only dflash_config.use_swa says that the layers slide."
        consequence = "Only vLLM reads it. The others run full attention."
        yield Finding(WARNING, "use_swa", message, consequence, fix=fix, engines=(AUTHORS, SGLANG))


@rule(knows=REVIEWED_ENGINES)
def effective_masks(given: RuleInput) -> Iterator[Finding]:
    layers: dict[str, list[int]] = {}
    for i, kind in enumerate(given.config["layer_types"]):
        mask = layer_mask(kind, given.config["sliding_window"], given.config["is_causal"])
        visible = f"a window of {mask.window}" if mask.window else "all context"
        layers.setdefault(f"{visible}, {'causal' if mask.causal else 'both ways'} within the block", []).append(i)
    masks = "; ".join(f"layer{'s' if len(ids) > 1 else ''} {index_ranges(ids)}: {mask}" for mask, ids in layers.items())
    source = "the default for each layer type" if given.config["is_causal"] is None else "declared"
    consequence = "Shapes cannot show the masks, and prompts shorter than a window cannot test it."
    yield Finding(NOTE, "layer_types", f"Effective masks: {masks}. Causality is {source}.", consequence)
