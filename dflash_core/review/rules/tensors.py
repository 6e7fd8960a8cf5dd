"""The weights themselves: what is missing, extra, renamed or quantised. The servers check little of this."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from dflash_core.checkpoint.listing import MASK_EMBEDDING_FILE
from dflash_core.checkpoint.table import pattern_of
from dflash_core.pair.anatomy import ALIASES, unwrapped
from dflash_core.review.finding import (
    ALL,
    AUTHORS,
    ERROR,
    NO_LOAD,
    SGLANG,
    VLLM,
    WARNING,
    Finding,
)
from dflash_core.review.subject import Subject, rule
from dflash_core.units import plural, shown, some


def _folded(names: Iterable[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[pattern_of(name)].append(name)
    return list(groups.values())


@rule
def files_are_whole(s: Subject) -> Iterator[Finding]:
    for header in s.pair.drafter.checkpoint.headers:
        if header.damage:
            yield Finding(ERROR, header.file, header.damage, NO_LOAD, refused_by=ALL)


@rule
def missing_tensors(s: Subject) -> Iterator[Finding]:
    for names in _folded(s.proof.missing if s.proof else ()):
        consequence = "No engine stops for it. The weight stays untrained, and almost no draft is accepted."
        yield Finding(ERROR, names[0], f"Missing from the weights: {some(names, 8)}.", consequence)


@rule
def misshapen_tensors(s: Subject) -> Iterator[Finding]:
    if s.proof:
        for name, *_ in _folded(s.proof.misshapen):
            found, expected = list(s.proof.weights[name].shape or ()), list(s.proof.misshapen[name])
            message = f"{name} is {found}, but the other tensors call for {expected}."
            yield Finding(ERROR, name, message, NO_LOAD, refused_by=ALL)


@rule
def unknown_tensors(s: Subject) -> Iterator[Finding]:
    kind, architectures = s.pair.drafter.kind, s.config["architectures"] or []
    has_own_class = not kind.is_modelled and not {"DFlashDraftModel", "DFlash2DraftModel"} & set(architectures)
    for names in _folded(s.proof.unknown if s.proof else ()):
        message = f"This {kind.label} has tensors that plain DFlash does not: {some(names, 8)}."
        if has_own_class:
            consequence = f"Only an engine that knows {kind.label}s uses them, and they are not reviewed here."
            yield Finding(WARNING, names[0], message, consequence, refused_by=(AUTHORS,))
        else:
            consequence = "vLLM refuses the file. The others ignore these weights, and accept fewer drafts."
            yield Finding(ERROR, names[0], message, consequence, refused_by=(VLLM,))


@rule
def wrapped_names(s: Subject) -> Iterator[Finding]:
    names = [weight.name for weight in s.pair.drafter.checkpoint.weights]
    exporting = "Export renames them."
    if wrapped := next((name for name in names if unwrapped(name) != name), None):
        prefix = wrapped.removesuffix(unwrapped(wrapped))
        message = f"Tensor names start with {shown(prefix)}, left by a trainer's wrapper. {exporting}"
        if prefix == "model.":
            yield Finding(WARNING, wrapped, message, "Only SGLang strips it.", None, (AUTHORS, VLLM), (VLLM,))
        else:
            yield Finding(ERROR, wrapped, message, "No engine finds the weights under these names.", refused_by=ALL)
    if aliased := next((name for name in names if name.startswith(tuple(ALIASES))), None):
        message = f"fc and hidden_norm go by their `encoder.` names. {exporting}"
        yield Finding(WARNING, aliased, message, "The authors' package leaves them untrained.", engines=(AUTHORS,))


@rule
def quantised(s: Subject) -> Iterator[Finding]:
    weights = [weight for weight in s.pair.drafter.checkpoint.weights if weight.quantisation]
    if not weights:
        return
    schemes = " and ".join(sorted({str(weight.quantisation) for weight in weights}))
    message = f"{plural(len(weights), 'weight')} stored as {schemes}; sizes here are the unpacked ones."
    if "quantization_config" in s.config.document:
        consequence = "An engine that skips a scale accepts almost nothing. Compare with the unquantised drafter."
        yield Finding(WARNING, "quantization_config", message, consequence)
    else:
        message += " The config has no quantization_config: take it from the tool that quantised them."
        yield Finding(ERROR, "quantization_config", message, "Engines read the stored values without their scales.")


@rule
def own_head(s: Subject) -> Iterator[Finding]:
    if s.proof is None:
        return
    rows, vocabulary = s.proof.values.get("draft_vocab_size"), s.target.vocab_size
    if rows is None and s.config["draft_vocab_size"] not in (None, vocabulary):
        message = f"The config gives a draft vocabulary of {s.config['draft_vocab_size']:,}, but there is no lm_head."
        consequence = "vLLM attaches no head, and almost no draft is accepted."
        yield Finding(ERROR, "draft_vocab_size", message, consequence, {"draft_vocab_size": vocabulary})
    elif rows and rows < vocabulary and "d2t" not in s.proof.weights:
        message = f"lm_head has {rows:,} rows for a vocabulary of {vocabulary:,}, and no d2t maps them to token ids."
        yield Finding(ERROR, "d2t", message, "Every draft is the wrong token.")
    elif rows:
        message = f"This drafter has its own head of {rows:,} tokens."
        message += " Keep it: target id = draft id + d2t[draft id]." if "d2t" in s.proof.weights else ""
        consequence = "Only vLLM uses it. The others draft with the target's head, which it was not trained with."
        yield Finding(WARNING, "lm_head.weight", message, consequence, engines=(AUTHORS, SGLANG))


@rule
def parts_the_authors_lack(s: Subject) -> Iterator[Finding]:
    consequence = "The authors' package ignores it, and accepts fewer drafts."
    if s.pair.drafter.has_mask_embedding:
        message = f"{MASK_EMBEDDING_FILE} replaces the mask token's embedding. Keep it beside the weights."
        yield Finding(WARNING, "mask_token_id", message, consequence, engines=(AUTHORS,))
    if s.proof and "attention_sink_bias" in s.proof.values:
        yield Finding(WARNING, "attention_sink_bias", "The drafter has attention sinks.", consequence, None, (AUTHORS,))
