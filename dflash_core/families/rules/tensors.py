"""The weights themselves: what is missing, misshapen, renamed or quantised. The servers check little of this."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from dflash_core.checkpoint.table import pattern_of
from dflash_core.checkpoint.tensors import TORCH
from dflash_core.families.base.fields import SIZES
from dflash_core.families.base.proof import Proof
from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.scope import ANY_DRAFTER, MODELLED
from dflash_core.families.engines import (
    AUTHORS,
    LLAMACPP,
    LOADERS,
    PYTORCH_ENGINES,
    PYTORCH_SERVERS,
    REVIEWED_ENGINES,
    SERVER_ENGINES,
    SGLANG,
    VLLM,
)
from dflash_core.families.tensor_names import ALIASES, TRAINERS_NAMES, WRAPPERS, unwrapped
from dflash_core.finding import ERROR, NO_LOAD, NOTE, WARNING, Finding
from dflash_core.formatting import format_value, join_truncated, plural

NOT_FOUND = "No engine finds the weights under these names."


def skipping(name: str) -> tuple[str, ...]:
    """The servers that may never read this tensor. SGLang reads a confidence head only in one of its modes."""
    return PYTORCH_SERVERS if name == "t2d" else (SGLANG,) if "confidence_head." in name else ()


def by_pattern(names: Iterable[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[pattern_of(name)].append(name)
    return list(groups.values())


@rule(knows=REVIEWED_ENGINES, understands=ANY_DRAFTER, unseen_by=SERVER_ENGINES)
def files_are_whole(given: RuleInput) -> Iterator[Finding]:
    for header in given.drafter.checkpoint.headers:
        if header.damage:
            yield Finding(ERROR, header.file, header.damage, NO_LOAD, refused_by=REVIEWED_ENGINES)


@rule(knows=PYTORCH_ENGINES, understands=ANY_DRAFTER, unseen_by=SERVER_ENGINES)
def is_a_file_of_its_own(given: RuleInput) -> Iterator[Finding]:
    checkpoint = given.drafter.checkpoint
    is_unusual = checkpoint.format == TORCH and not checkpoint.weight_files[0].startswith("pytorch_model")
    if checkpoint.found_under or is_unusual:
        file, place = checkpoint.weight_files[0], checkpoint.found_under
        yield Finding(
            NOTE,
            file,
            f"The drafter is a part of {file}, under {place}." if place else f"{file} is a trainer's own torch file.",
            "Export it, and serve that. Every job here reads it as it is.",
            refused_by=PYTORCH_ENGINES if place else (AUTHORS,),
            unknown_to=() if place else PYTORCH_SERVERS,
            gist="it must be exported first",
            mended_by_export=True,
        )


@rule(knows=REVIEWED_ENGINES, understands=ANY_DRAFTER)
def every_tensor_is_accounted_for(given: RuleInput) -> Iterator[Finding]:
    if given.proof is None:
        message, consequence = "Only a config was given.", "Whether its weights load cannot be told without them."
        yield Finding(
            NOTE, "weights", message, consequence, gist="there are no weights to check", unknown_to=REVIEWED_ENGINES
        )
    elif not given.design.is_modelled:
        if tensors := given.proof.unaccounted:
            message = f"Not understood: {join_truncated(list(tensors), 8)}."
            yield Finding(NOTE, "weights", message, "They may well belong to its class.", tensors=tensors)
    elif tensors := given.proof.unaccounted:
        unproved = [name for name in SIZES if name not in given.proof.values]
        message = f"Not understood: {join_truncated(list(tensors), 8)}."
        message += f" No shape proves {join_truncated(unproved, 6)}." if unproved else ""
        gist = f"{plural(len(tensors), 'tensor')} not understood ({join_truncated(list(tensors), 1)})"
        severity = NOTE if set(tensors) <= _reported(given.proof) else WARNING
        consequence = "No engine can be said to load this drafter rightly."
        yield Finding(
            severity, "weights", message, consequence, gist=gist, unknown_to=REVIEWED_ENGINES, tensors=tensors
        )
    elif not given.proof.missing:
        message = f"All {plural(len(given.drafter.checkpoint.tensors), 'tensor')} are accounted for."
        consequence = "That is by names and shapes. No value was read: `dflash-lens weights` does that."
        yield Finding(NOTE, "weights", message, consequence, accounts_for_weights=True)


def _reported(proof: Proof) -> set[str]:
    """By stored name, the tensors that have a finding of their own."""
    return {proof.weights[name].stored.name for name in (*proof.unknown, *proof.misshapen)}


def _fused_name(name: str) -> str:
    return re.sub(r"\.(gate|up)_proj", ".gate_up_proj", re.sub(r"\.[qkv]_proj", ".qkv_proj", name))


@rule(knows=REVIEWED_ENGINES, understands=MODELLED)
def missing_tensors(given: RuleInput) -> Iterator[Finding]:
    for names in by_pattern(given.proof.missing if given.proof else ()):
        message = f"Missing from the weights: {join_truncated(names, 8)}."
        if given.proof and _fused_name(names[0]) in given.proof.weights:
            consequence = "The authors' package does not read a fused projection, and leaves this one untrained."
            yield Finding(WARNING, names[0], message, consequence, engines=(AUTHORS,), refused_by=(AUTHORS,))
        else:
            consequence = "Only llama.cpp stops for it. Elsewhere it stays untrained, and almost no draft is accepted."
            yield Finding(ERROR, names[0], message, consequence, refused_by=(LLAMACPP,), unknown_to=skipping(names[0]))


@rule(knows=REVIEWED_ENGINES, understands=MODELLED)
def misshapen_tensors(given: RuleInput) -> Iterator[Finding]:
    if given.proof:
        for name, *_ in by_pattern(given.proof.misshapen):
            found, expected = list(given.proof.weights[name].shape or ()), list(given.proof.misshapen[name])
            message = f"{name} is {found}, but the other tensors call for {expected}."
            refusing = tuple(engine for engine in REVIEWED_ENGINES if engine not in skipping(name))
            yield Finding(ERROR, name, message, NO_LOAD, refused_by=refusing, unknown_to=skipping(name))


@rule(knows=PYTORCH_ENGINES, understands=MODELLED)
def wrapped_names(given: RuleInput) -> Iterator[Finding]:
    names = [weight.name for weight in given.drafter.checkpoint.weights if weight.name != "model.t2d"]
    exporting = "Export renames them."
    wrappers = {tuple(WRAPPERS.findall(name)): name for name in reversed(names) if unwrapped(name) != name}
    if wrappers:
        found = join_truncated(
            [format_value(text) for text in dict.fromkeys(text for each in wrappers for text in each)]
        )
        wrapped, message = (
            [*wrappers.values()][-1],
            f"Tensor names hold {found}, left by a trainer's wrapper. {exporting}",
        )
        if set(wrappers) == {("model.",)}:
            consequence = "SGLang strips it from all but a head, and the authors' package may."
            is_on_a_head = any(name.startswith("model.") and "_head." in name for name in names)
            yield Finding(
                WARNING,
                wrapped,
                message,
                consequence,
                engines=(AUTHORS, VLLM),
                refused_by=(VLLM,),
                unknown_to=(AUTHORS, SGLANG) if is_on_a_head else (AUTHORS,),
            )
        else:
            yield Finding(ERROR, wrapped, message, NOT_FOUND, refused_by=PYTORCH_ENGINES)
    renamed = [name for name in names if unwrapped(name).startswith(tuple(TRAINERS_NAMES))]
    if renamed and not given.drafter.checkpoint.found_under:  # That one is exported in any case.
        message = f"These are TorchSpec's or ModelOpt's own names: {join_truncated(renamed)}. {exporting}"
        yield Finding(ERROR, renamed[0], message, NOT_FOUND, refused_by=PYTORCH_ENGINES)
    if aliased := next((name for name in names if name.startswith(tuple(ALIASES))), None):
        message = f"fc and hidden_norm go by their `encoder.` names. {exporting}"
        consequence = "The authors' package leaves them untrained."
        yield Finding(WARNING, aliased, message, consequence, engines=(AUTHORS,), refused_by=(AUTHORS,))


@rule(knows=PYTORCH_ENGINES, understands=MODELLED, unseen_by=SERVER_ENGINES)
def quantised(given: RuleInput) -> Iterator[Finding]:
    weights = [weight for weight in given.drafter.checkpoint.weights if weight.quantisation]
    settings = given.config.document.get("quantization_config")
    if given.is_gguf or not (weights or settings):
        return
    schemes = " and ".join(sorted({str(weight.quantisation) for weight in weights}))
    message = f"{plural(len(weights), 'weight')} stored as {schemes}; sizes here are the unpacked ones."
    message = message if weights else "The config has a quantization_config, but no weight is seen to be quantised."
    method = str(settings.get("quant_method") or "").lower() if isinstance(settings, dict) else ""
    if any(tensor.name.endswith(".biases") for tensor in given.drafter.checkpoint.tensors):
        consequence = (
            "That is MLX's packing, which none of these reads in PyTorch. Use the drafter that it was made from."
        )
        yield Finding(
            ERROR, "quantization_config", message, consequence, refused_by=PYTORCH_ENGINES, gist="quantised for MLX"
        )
    elif not settings:
        message += " The config has no quantization_config: take it from the tool that quantised them."
        yield Finding(ERROR, "quantization_config", message, "Engines read the stored values without their scales.")
    else:
        lacking = [engine for engine in PYTORCH_ENGINES if method and method not in LOADERS[engine].quantisations]
        # The servers map some names to another method, and list others only on a card.
        refusing = (AUTHORS,) if AUTHORS in lacking else ()
        if lacking:
            message += f" {method} is not listed by {join_truncated([LOADERS[each].label for each in lacking])}."
        consequence = (
            "An engine that lists the method may still not use it for a drafter, or lack kernels for your card, and "
            "one that skips a scale accepts almost nothing. Measure it beside the unquantised drafter."
        )
        gist = f"quantised with {method or 'a method that is not named'}"
        yield Finding(
            WARNING,
            "quantization_config",
            message,
            consequence,
            refused_by=refusing,
            gist=gist,
            unknown_to=PYTORCH_ENGINES,
        )


@rule(knows=REVIEWED_ENGINES)
def head_has_its_map(given: RuleInput) -> Iterator[Finding]:
    if given.proof is None:
        return
    rows, vocabulary = given.proof.values.get("draft_vocab_size"), given.target.vocab_size
    if rows is None and given.config["draft_vocab_size"] not in (None, vocabulary):
        message = (
            f"The config gives a draft vocabulary of {given.config['draft_vocab_size']:,}, but there is no lm_head."
        )
        consequence = "vLLM refuses it, or drafts from only that many of the target's tokens."
        yield Finding(ERROR, "draft_vocab_size", message, consequence, fix={"draft_vocab_size": None})
    elif rows and rows < vocabulary and "d2t" not in given.proof.weights:
        message = f"lm_head has {rows:,} rows for a vocabulary of {vocabulary:,}, and no d2t maps them to token ids."
        yield Finding(ERROR, "d2t", message, "Every draft is the wrong token.")
