"""Rules on the file's syntax, and on where its keys are: each engine looks in different places."""

from collections.abc import Iterator
from difflib import get_close_matches

from dflash_core.families.base.fields import AUX_LAYER_IDS, Field
from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.speculators import speculators_faults
from dflash_core.families.dflash.fields import DFLASH2_SIZES, D
from dflash_core.families.dflash.speculators import NON_CAUSAL, is_torchspecs, misplaced_layer_settings
from dflash_core.families.engines import (
    AUTHORS,
    PYTORCH_ENGINES,
    PYTORCH_SERVERS,
    REVIEWED_ENGINES,
    SERVER_ENGINES,
    SGLANG,
    VLLM,
)
from dflash_core.families.kind import Kind
from dflash_core.finding import ERROR, NOTE, SILENT, WARNING, Finding
from dflash_core.formatting import format_value, join_truncated
from dflash_core.target.layer_types import FULL

# For a field that is stated only in an unusual place: the engines that do not look there.
IGNORED_AT = {
    "target_layer_ids": (VLLM,),  # Only its V2 runner reads the top level.
    AUX_LAYER_IDS: (AUTHORS, SGLANG),
    D + "causal": (AUTHORS, SGLANG),
    D + "is_causal": PYTORCH_ENGINES,
    D + "swa_window_size": (AUTHORS, SGLANG),
    "attention_sink_bias": PYTORCH_SERVERS,
    **dict.fromkeys((*DFLASH2_SIZES, "selector_top_k"), PYTORCH_SERVERS),
}
# Settings that some engines do not implement, wherever they stand.
NOT_IMPLEMENTED: dict[str, tuple[str, ...]] = {
    "attention_value_scale": (AUTHORS,),
    "is_neox_style": (AUTHORS,),
}


@rule(knows=REVIEWED_ENGINES)
def every_engine_finds_it(given: RuleInput) -> Iterator[Finding]:
    runs_only_on_v2 = given.drafter.kind is not Kind.DFLASH
    ignored_at = IGNORED_AT | ({"target_layer_ids": ()} if runs_only_on_v2 else {})
    for name, places in given.config.places.items():
        if blind := tuple(
            engine for engine in PYTORCH_ENGINES if all(engine in ignored_at.get(place, ()) for place in places)
        ):
            message = (
                f"The config has {join_truncated(list(places))}, but not "
                f"{given.config.fields[name].written_paths[0]}, where every "
                "engine looks."
            )
            consequence = "Engines that do not look there use their default."
            yield Finding(WARNING, name, message, consequence, fix={name: given.config[name]}, engines=blind)
    if list(given.config.places.get("block_size", ())) == [D + "block_size"]:
        consequence = "These engines find it, but tools that look only at the top level assume 16."
        message, same = "block_size stands only inside dflash_config.", {"block_size": given.config["block_size"]}
        yield Finding(NOTE, "block_size", message, consequence, fix=same)
    if "num_target_layers" not in given.config.document and not (given.is_speculators or given.is_gguf):
        fix = {"num_target_layers": given.target.num_hidden_layers}
        message = "There is no num_target_layers at the top level."
        consequence = "The authors' package fails."
        yield Finding(
            WARNING, "num_target_layers", message, consequence, fix=fix, engines=(AUTHORS,), refused_by=(AUTHORS,)
        )


@rule(knows=PYTORCH_ENGINES)
def stray_keys(given: RuleInput) -> Iterator[Finding]:
    """A key that is misspelt, or nested where nobody looks."""
    fields = given.config.fields
    known = {place for setting in fields.values() for place in setting.places}
    absent = [name for name in fields if given.lacks(name)]
    nested = given.config.document.get("dflash_config")
    keys = [("", given.config.document), (D, nested if isinstance(nested, dict) else {})]
    for prefix, key, value in [(prefix, key, value) for prefix, part in keys for key, value in part.items()]:
        if prefix + key in known or value is None:
            continue
        for name in get_close_matches(key.strip().lower(), absent, n=1, cutoff=0.9):
            message = f"No engine reads {format_value(prefix + key)}. Was {fields[name].written_paths[0]} meant?"
            yield Finding(
                WARNING, name, message, "The value is ignored.", fix=_moved(prefix + key, fields[name], value)
            )


def _moved(path: str, field: Field, value: object) -> dict[str, object] | None:
    try:
        return {field.name: field.read(value)} | ({} if path == D + field.name else {path: None})
    except ValueError:
        return None


@rule(knows=PYTORCH_ENGINES)
def every_engine_implements_it(given: RuleInput) -> Iterator[Finding]:
    for name, engines in NOT_IMPLEMENTED.items():
        if given.config[name] != given.config.fields[name].absent:
            message = f"{name} is {format_value(given.config[name])}, which not every engine implements."
            yield Finding(WARNING, name, message, SILENT, engines=engines)


@rule(knows=PYTORCH_ENGINES, unseen_by=SERVER_ENGINES)
def anchor_first(given: RuleInput) -> Iterator[Finding]:
    if given.config["sample_from_anchor"]:
        size = given.config["block_size"]
        message = (
            f"Anchor-first layout: each position predicts the next token, so a block of {size} gives {size} drafts."
        )
        consequence = "vLLM refuses it. The others read every draft one position off: acceptance length is about 1."
        yield Finding(WARNING, "sample_from_anchor", message, consequence, refused_by=(VLLM,))


@rule(knows=PYTORCH_ENGINES)
def torchspec_format(given: RuleInput) -> Iterator[Finding]:
    if is_torchspecs(given.file.content) and given.file.content.get("model_type") == "dflash":
        message = "This is TorchSpec's training config: its model type is its own, and num_target_layers counts taps."
        consequence = "No engine can parse the file. The config that DFlash Lens writes translates it."
        yield Finding(ERROR, "config.json", message, consequence, fix={}, refused_by=PYTORCH_ENGINES)


@rule(knows=PYTORCH_ENGINES)
def speculators_format(given: RuleInput) -> Iterator[Finding]:
    if not given.is_speculators:
        return
    others = (AUTHORS, SGLANG)
    message = "This is the speculators format. Its ids are one higher than the target_layer_ids shown here."
    consequence = "Only vLLM reads it. The config that DFlash Lens writes is in the layout that all engines share."
    yield Finding(NOTE, "speculators_model_type", message, consequence, fix={}, engines=others, refused_by=others)
    if faults := speculators_faults(given.file.content):
        consequence = "vLLM cannot parse the file. The config that DFlash Lens writes is clean."
        yield Finding(ERROR, "config.json", " ".join(faults), consequence, fix={}, engines=(VLLM,), refused_by=(VLLM,))
    if misplaced := misplaced_layer_settings(given.file.content, given.config.layout):
        message = f"These stand at the top level, not in transformer_layer_config: {join_truncated(misplaced)}."
        consequence = "vLLM ignores them there, or fails on them."
        yield Finding(WARNING, misplaced[0], message, consequence, fix={}, engines=(VLLM,), unknown_to=(VLLM,))
    is_false = not given.file.content.get(NON_CAUSAL, True)
    if warning := given.drafter.family.lost_in_speculators(given.config):
        yield Finding(WARNING, NON_CAUSAL, warning, SILENT, fix={}, engines=(VLLM,))
    elif is_false and given.drafter.family.method == "dflash" and FULL in given.config["layer_types"]:
        message = (
            f"vLLM reads {NON_CAUSAL}: false as causal masks for every layer, but full layers are trained both ways."
        )
        consequence = f"{SILENT} The config that DFlash Lens writes keeps the trained masks."
        yield Finding(WARNING, NON_CAUSAL, message, consequence, fix={}, engines=(VLLM,))
