"""What each engine makes of an EAGLE-3 drafter, and above all which layers it will really tap."""

from collections.abc import Iterator

from dflash_core.families.base.fields import AUX_LAYER_IDS
from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.scope import ANY_DRAFTER
from dflash_core.families.base.speculators import speculators_faults
from dflash_core.families.eagle3.layout import EAGLE3_CLASSES, NESTED_IDS, VLLM_CLASSES, counts_inputs
from dflash_core.families.eagle3.tensors import projection_rows
from dflash_core.families.engines import (
    AUTHORS,
    PYTORCH_SERVERS,
    REVIEWED_ENGINES,
    SGLANG,
    VLLM,
)
from dflash_core.families.rules.layers import IDS
from dflash_core.families.rules.sizes import HEADS
from dflash_core.families.rules.tensors import by_pattern
from dflash_core.finding import ERROR, NO_LOAD, NOTE, SILENT, WARNING, Finding
from dflash_core.formatting import format_value, join_truncated
from dflash_core.parsing.dotted import find
from dflash_core.target.target import Target

V1, V2 = "vLLM's V1 runner", "vLLM's V2 runner"
ENGINE_OF = {V1: VLLM, V2: VLLM, "SGLang": SGLANG}


def default_ids(target: Target) -> list[int]:
    """What both servers tap where a config names no layers, and what both trainers take by default."""
    layers = target.num_hidden_layers
    return [1, layers // 2 - 1, layers - 4]


def tapped_layers(given: RuleInput) -> dict[str, list[int]]:
    """By server, the layers whose outputs it takes under this file.

    SGLang reads only the ids in eagle_config, and counts outputs. vLLM prefers those at the top level, and counts
    inputs. Without these, its V1 runner counts SGLang's as inputs too, and V2 ignores them.
    """
    places, default = given.config.places.get(IDS, {}), default_ids(given.target)
    nested, top = places.get(NESTED_IDS), places.get(AUX_LAYER_IDS)
    as_written = find(given.config.document, NESTED_IDS) if nested else None
    is_as_inputs = counts_inputs(as_written, given.target.num_hidden_layers)
    on_v1 = nested if is_as_inputs else [i - 1 for i in nested or ()]
    tapped = {V1: top or on_v1 or default, V2: top or default}
    return tapped if given.is_speculators else tapped | {"SGLang": nested or default}


@rule(knows=REVIEWED_ENGINES)
def what_each_engine_taps(given: RuleInput) -> Iterator[Finding]:
    if given.is_gguf or IDS in given.config.unreadable:
        return
    meant, tapped = given.config[IDS] or default_ids(given.target), tapped_layers(given)
    listed = "; ".join(f"{name} {format_value(ids)}" for name, ids in tapped.items())
    message = f"Tapped layer outputs: {listed}; llama.cpp, after an export from here, {format_value(meant)}."
    defaults = "The config names none, so these are defaults. " if given.lacks(IDS) else ""
    yield Finding(NOTE, IDS, message, f"{defaults}Only a measurement shows that training used them.")
    for name, ids in tapped.items():
        if ids != meant:
            message = f"{name} would tap layers {format_value(ids)}, but the config means {format_value(meant)}."
            yield Finding(WARNING, IDS, message, SILENT, fix={IDS: meant}, engines=(ENGINE_OF[name],))
    if given.lacks(IDS) and given.proof and given.proof.taps not in (None, len(meant)):
        message = f"The config names no layers, so engines tap {len(meant)}, but fc takes {given.proof.taps}."
        yield Finding(ERROR, IDS, message, NO_LOAD, fix=given.likeliest_fix(IDS), refused_by=REVIEWED_ENGINES)


@rule(knows=REVIEWED_ENGINES, understands=ANY_DRAFTER)
def authors_have_no_eagle3(given: RuleInput) -> Iterator[Finding]:
    message, gist = "The DFlash authors' package has no EAGLE-3.", "an EAGLE-3 drafter"
    yield Finding(NOTE, "architectures", message, "Use a server.", engines=(AUTHORS,), refused_by=(AUTHORS,), gist=gist)


@rule(knows=REVIEWED_ENGINES)
def eagle3_architecture(given: RuleInput) -> Iterator[Finding]:
    stated = given.config["architectures"]
    layer_kind = given.proof.values["model_type"] if given.proof else given.config["model_type"]
    named, usual = stated[0] if stated else None, EAGLE3_CLASSES.get(layer_kind, EAGLE3_CLASSES["llama"])
    if "architectures" in given.config.unreadable or named == usual:
        return
    if named in VLLM_CLASSES and usual == EAGLE3_CLASSES["llama"]:
        message, fix = f"SGLang knows this drafter as {usual}, not as {named}.", {"architectures": [usual]}
        yield Finding(WARNING, "architectures", message, "vLLM takes either.", fix, (SGLANG,), unknown_to=(SGLANG,))
    else:
        message = f"This EAGLE-3 drafter is loaded by {usual}, but architectures is {format_value(stated)}."
        yield Finding(ERROR, "architectures", message, NO_LOAD, {"architectures": [usual]}, refused_by=PYTORCH_SERVERS)


@rule(knows=REVIEWED_ENGINES)
def heads_match_widths(given: RuleInput) -> Iterator[Finding]:
    """Without q_norm no tensor shows how wide a head is, so only the products can be checked."""
    if given.proof is None or "head_dim" in given.proof.values:
        return
    dim = given.config["head_dim"]
    for name, tensor in (("num_attention_heads", "q_proj"), ("num_key_value_heads", "k_proj")):
        rows, heads = projection_rows(given.drafter, tensor), given.config[name]
        if rows and rows != heads * dim:
            message = f"{tensor} has {rows} rows, but {heads} heads of {dim} make {heads * dim}."
            fix = {each: given.guesses[each][0].value for each in HEADS if each in given.guesses}
            yield Finding(ERROR, name, message, NO_LOAD, fix=fix, refused_by=REVIEWED_ENGINES)


@rule(knows=REVIEWED_ENGINES)
def parts_that_are_not_modelled(given: RuleInput) -> Iterator[Finding]:
    for names in by_pattern(given.proof.unknown if given.proof else ()):
        message = f"This EAGLE-3 drafter has tensors that are not modelled: {join_truncated(names, 8)}."
        yield Finding(
            WARNING, names[0], message, "Only an engine that knows them uses them.", unknown_to=REVIEWED_ENGINES
        )


@rule(knows=REVIEWED_ENGINES)
def eagle3_theta(given: RuleInput) -> Iterator[Finding]:
    """The authors' own configs have no theta, so one unlike the target's is no fault."""
    theta, targets = given.config["rope_theta"], list(given.target.rope_thetas.values())
    if targets and theta not in targets and "rope_theta" not in given.measured:
        message = f"Theta is {theta:g}; the target's is {targets[0]:g}."
        yield Finding(NOTE, "rope_theta", message, "That is right if it was trained so. Calibration can confirm it.")


@rule(knows=REVIEWED_ENGINES)
def eagle3_speculators_format(given: RuleInput) -> Iterator[Finding]:
    if not given.is_speculators:
        return
    message, consequence = "This is the speculators format.", "Give SGLang the config that DFlash Lens writes."
    yield Finding(NOTE, "speculators_model_type", message, consequence, fix={}, engines=(SGLANG,), unknown_to=(SGLANG,))
    if faults := speculators_faults(given.file.content):
        consequence = "vLLM cannot parse the file. The config that DFlash Lens writes is clean."
        yield Finding(ERROR, "config.json", " ".join(faults), consequence, fix={}, engines=(VLLM,), refused_by=(VLLM,))
