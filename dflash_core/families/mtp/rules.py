"""The review of an MTP head: what quantising, fine-tuning and repacking do to it. Each fault names its fix."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from dflash_core.families.engines import AUTHORS, LLAMACPP, PYTORCH_SERVERS, SERVER_ENGINES
from dflash_core.families.mtp.assistant import assistant_findings
from dflash_core.families.mtp.exemption import missing_entries, plain_modules, scheme_of
from dflash_core.families.mtp.head import MODEL_TYPES, Head, bundled_dspark_drafts, own_head
from dflash_core.finding import ERROR, NO_LOAD, NOTE, WARNING, Finding, worst_first
from dflash_core.formatting import format_value, join_truncated, plural
from dflash_core.target.quantisation import quantisation_of
from dflash_core.target.target import Target

ORIGINAL, NEW_FOLDER = "ORIGINAL_TARGET", "NEW_FOLDER"


def layers_key(target: Target) -> str:
    return "mtp_num_hidden_layers" if target.model_type in MODEL_TYPES else "num_nextn_predict_layers"


def graft_command(head: Head, folder: str = NEW_FOLDER) -> list[str]:
    """A head that is missing comes from the original target. One that is there is only written out rightly."""
    source = [head.checkpoint.location] if not head.is_in_target else [] if head.layers else [ORIGINAL]
    return [
        "dflash-lens",
        "export",
        *source,
        "--target",
        head.target.checkpoint.location,
        "--method",
        "mtp",
        "-o",
        folder,
    ]


def review_inside(target: Target, method: str) -> list[Finding]:
    """Of what a target holds under `mtp.`, run by that method."""
    if method == "mtp":
        return review_head(own_head(target))
    message = f"{target.checkpoint.name} holds a DSpark drafter, which vLLM and SGLang serve with no other file."
    consequence = "Its tensors are not modelled. A benchmark shows whether it runs."
    everyone = (AUTHORS, *SERVER_ENGINES)
    return [
        Finding(NOTE, "weights", message, consequence, None, everyone, gist="it is not modelled", unknown_to=everyone)
    ]


def review_head(head: Head) -> list[Finding]:
    no_mtp = Finding(
        NOTE,
        "method",
        "The authors' package runs no MTP head.",
        "Use a server.",
        engines=(AUTHORS,),
        refused_by=(AUTHORS,),
    )
    found = [replace(each, engines=each.engines or SERVER_ENGINES) for each in _findings(head)]
    return worst_first([*found, replace(no_mtp, gist="it has no MTP")])


def _findings(head: Head) -> Iterator[Finding]:
    if damage := head.checkpoint.damage:
        yield Finding(ERROR, "weights", damage, NO_LOAD, refused_by=SERVER_ENGINES)
    yield from _formats(head)
    if head.is_assistant:
        yield from assistant_findings(head)
    elif head.is_in_target and bundled_dspark_drafts(head.target):
        yield from _is_dspark(head)
    elif not head.layers:
        yield _absent(head)
    else:
        yield from _tensors(head)
        yield from _packaging(head) if head.is_in_target else _apart(head)


def _fix(head: Head) -> str:
    return f"Fix: {shlex.join(graft_command(head))}"


def _formats(head: Head) -> Iterator[Finding]:
    if head.checkpoint.is_gguf:
        message, consequence = "vLLM and SGLang are given no GGUF.", "Use the safetensors that it was made from."
        yield Finding(NOTE, "format", message, consequence, None, PYTORCH_SERVERS, PYTORCH_SERVERS, gist="it is a GGUF")
    else:
        message = "llama.cpp loads only GGUF, so its verdict is for this head once it is converted."
        converting = Finding(NOTE, "format", message, "Use llama.cpp's converter.", engines=(LLAMACPP,))
        if head.is_in_target and quantisation_of(head.target):
            consequence = "Whether its converter reads this quantisation is not known."
            yield replace(converting, consequence=consequence, unknown_to=(LLAMACPP,), gist="a quantised target")
        else:
            yield converting


def _is_dspark(head: Head) -> Iterator[Finding]:
    message = f"The mtp.* tensors of {head.checkpoint.name} are a DSpark drafter, and no MTP head."
    consequence = "A server fails on them as MTP. Fix: use the method dspark, with no drafter."
    yield Finding(
        ERROR, "method", message, consequence, refused_by=SERVER_ENGINES, likelier="dspark", gist="it is DSpark"
    )


def _absent(head: Head) -> Finding:
    target = head.target
    if str(target.model_type).startswith("gemma4"):
        fix = "Gemma 4's is a model of its own: give its assistant as the drafter."
    elif target.checkpoint.is_gguf:
        fix = "Fix: give its `mtp-` file as the drafter, or convert a target that has the head."
    else:
        fix = _fix(head) if target.mtp_layers or target.model_type in MODEL_TYPES else "Use a drafter."
    message = target.missing_mtp or f"{target.checkpoint.name} has no MTP head of its own."
    cause = "Fine-tuning and quantising with transformers drop it. " if target.missing_mtp else ""
    return Finding(ERROR, "mtp", message, cause + fix, refused_by=SERVER_ENGINES, gist="there is no head")


def _tensors(head: Head) -> Iterator[Finding]:
    if not head.checkpoint.headers:
        message, consequence = "Only a config was given.", "Whether it has the head cannot be told without weights."
        yield Finding(
            NOTE, "weights", message, consequence, gist="there are no weights to check", unknown_to=SERVER_ENGINES
        )
    elif not head.is_modelled:
        message = f"The head of a {head.target.model_type} with {plural(head.layers, 'layer')} is not modelled."
        consequence = "Its tensors were not checked. A benchmark shows whether it runs."
        yield Finding(
            NOTE, "weights", message, consequence, gist="this head is not modelled", unknown_to=SERVER_ENGINES
        )
    elif head.misfits:
        message = f"For this target, these are missing, unknown or of another shape: {join_truncated(head.misfits, 8)}."
        consequence = "It does not load, or drafts nonsense. Take the head of the model that this target was made from."
        yield Finding(ERROR, head.misfits[0], message, consequence, refused_by=SERVER_ENGINES)
    else:
        message = f"All {plural(len(head.tensors), 'tensor')} of the head are accounted for."
        consequence = "That is by names and shapes. Replay shows whether it still drafts well for this target."
        yield Finding(NOTE, "weights", message, consequence, accounts_for_weights=True)


def _apart(head: Head) -> Iterator[Finding]:
    if not head.checkpoint.is_gguf:
        message = "Servers read this head only from inside a target."
        consequence = f"Every job here reads it as it is. To serve it: {shlex.join(graft_command(head))}"
        yield Finding(
            NOTE,
            "mtp",
            message,
            consequence,
            refused_by=SERVER_ENGINES,
            gist="it must be grafted first",
            mended_by_export=True,
        )


def _packaging(head: Head) -> Iterator[Finding]:
    target, key = head.target, layers_key(head.target)
    if files := head.checkpoint.unindexed_files:
        message = f"{join_truncated(list(files))} holds the head, but the index leaves it out."
        consequence = f"Engines read only the files that the index names, so they run without its weights. {_fix(head)}"
        yield Finding(ERROR, "mtp", message, consequence, gist="it is not in the index", mended_by_export=True)
    if not target.mtp_layers and not target.checkpoint.is_gguf:
        message = f"The head's tensors are there, but the config has lost {key}."
        fix = f"Set it to {head.layers}. {_fix(head)}"
        if target.model_type in MODEL_TYPES and key not in target.text_config:
            yield Finding(
                WARNING, key, message, f"The servers assume 1, and other tools none. {fix}", likelier=head.layers
            )
        else:
            yield Finding(ERROR, key, message, f"{NO_LOAD} {fix}", refused_by=PYTORCH_SERVERS, likelier=head.layers)
    if (method := quantisation_of(target)) and plain_modules(head):
        yield from _exemption(head, method)


def _exemption(head: Head, method: str) -> Iterator[Finding]:
    stored = f"The head is stored in 16 bits, but the rest is quantised with {method}"
    if (scheme := scheme_of(head.target)) is None:
        consequence = "We do not know how that method exempts a layer. A benchmark shows whether the head drafts."
        yield Finding(NOTE, "quantization_config", f"{stored}.", consequence, unknown_to=PYTORCH_SERVERS)
    elif missing := missing_entries(head, head.target.quantization):
        key, entries = missing
        message = f"{stored}, and the config does not exempt the head. Add {format_value(entries, 2000)} to its {key}."
        certainty = "may build" if scheme.is_detected else "builds"
        yield Finding(
            WARNING if scheme.is_detected else ERROR,
            key,
            message,
            f"A server {certainty} a quantised head, which fails to load or accepts nothing. {_fix(head)}",
            engines=PYTORCH_SERVERS,
            unknown_to=PYTORCH_SERVERS if scheme.is_detected else (),
            likelier=entries,
            gist="the head is not exempt from quantisation",
        )
