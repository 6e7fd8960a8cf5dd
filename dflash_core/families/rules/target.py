"""The drafter against its target."""

import json
from collections.abc import Iterator

from dflash_core.checkpoint.table import part_of
from dflash_core.families.base.fields import TARGET_KEY
from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.scope import ANY_DRAFTER, MODELLED
from dflash_core.families.engines import (
    LLAMACPP,
    PYTORCH_ENGINES,
    PYTORCH_SERVERS,
    REVIEWED_ENGINES,
    SERVER_ENGINES,
    SGLANG,
)
from dflash_core.finding import ANOTHER_TARGET, ERROR, NOTE, WARNING, Finding
from dflash_core.formatting import format_value
from dflash_core.target.fingerprint import fingerprint_of

PADDING_ROWS = 4096
ROTATIONS = ("quarot", "spinquant", "hadamard", "is_rot_used")


@rule(knows=REVIEWED_ENGINES, understands=MODELLED, unseen_by=SERVER_ENGINES)
def built_for_this_target(given: RuleInput) -> Iterator[Finding]:
    hidden = (given.proof.values.get("hidden_size") if given.proof else None) or given.config["hidden_size"]
    if (given.config["target_hidden_size"] or hidden) != given.target.hidden_size:
        message = (
            f"The drafter is {hidden} wide and the target {given.target.hidden_size}: it was made for another model."
        )
        yield Finding(
            ERROR, "hidden_size", message, "It cannot read this target's states.", refused_by=REVIEWED_ENGINES
        )
    built_for, layers = given.config["num_target_layers"], given.target.num_hidden_layers
    if built_for not in (None, layers):
        message = f"The config is for a target of {built_for} layers; this one has {layers}. Is it the right target?"
        consequence = (
            "The servers load it all the same. If it was trained on another model, almost no draft is accepted."
        )
        fix = {"num_target_layers": layers}
        yield Finding(ERROR, "num_target_layers", message, consequence, fix, unknown_to=PYTORCH_SERVERS)


@rule(knows=REVIEWED_ENGINES, understands=MODELLED, unseen_by=(LLAMACPP,))
def shares_the_vocabulary(given: RuleInput) -> Iterator[Finding]:
    proven = given.proof.values.get("vocab_size") if given.proof else None
    own, targets = proven or given.config["vocab_size"], given.target.vocab_size
    has_other_default = (
        not proven and given.lacks("vocab_size") and given.config["model_type"] not in ("qwen3", "llama", None)
    )
    if own == targets or has_other_default:
        return
    message = f"The drafter's vocabulary is {own:,} and the target's {targets:,}. "
    fix = None if proven else {"vocab_size": targets}
    if abs(own - targets) <= PADDING_ROWS or given.lacks("vocab_size"):
        message += "It shares the target's head, so the two must be equal, padding included."
        consequence = "vLLM sizes the drafter's logits by it, so they do not match the head's."
    else:
        message += "Is it the right target?"
        consequence = "With another tokenizer, drafts mean nothing to this target."
    is_in_weights = proven and given.proof and not given.proof.evidence["vocab_size"].startswith("t2d")
    sizes_the_head = given.config["draft_vocab_size"] is None and not 0 < targets - own <= PADDING_ROWS
    may_not_care = () if is_in_weights else (SGLANG,) if sizes_the_head else PYTORCH_SERVERS
    yield Finding(ERROR, "vocab_size", message, consequence, fix=fix, unknown_to=may_not_care)


@rule(knows=REVIEWED_ENGINES, understands=ANY_DRAFTER)
def quantised_head(given: RuleInput) -> Iterator[Finding]:
    if (given.proof and "draft_vocab_size" in given.proof.values) or given.target.checkpoint.is_gguf:
        return
    settings = given.target.quantization
    groups = settings.get("config_groups")
    targets = (
        [group.get("targets") for group in groups.values() if isinstance(group, dict)]
        if isinstance(groups, dict)
        else []
    )
    named = json.dumps([targets, settings.get("quantized_layers")])
    stored = any(w.quantisation and part_of(w.name) == "output head" for w in given.target.checkpoint.weights)
    if stored or "lm_head" in named or settings.get("lm_head") is True:
        message = "The target's head is quantised, and the drafter shares it."
        consequence = "An engine that borrows the packed weight without its scales accepts almost nothing. Measure it."
        yield Finding(WARNING, "lm_head.weight", message, consequence, engines=PYTORCH_ENGINES)


@rule(knows=PYTORCH_ENGINES, understands=ANY_DRAFTER)
def rotated_states(given: RuleInput) -> Iterator[Finding]:
    settings = given.target.quantization
    if any(word in json.dumps(settings).lower() for word in ROTATIONS):
        message = "The target's quantisation names a rotation, so its hidden states may be in another basis."
        consequence = "Unless the drafter was trained on this very checkpoint, acceptance length falls to about 1."
        yield Finding(WARNING, "quantization_config", message, consequence)


@rule(knows=REVIEWED_ENGINES, understands=ANY_DRAFTER)
def mtp_head(given: RuleInput) -> Iterator[Finding]:
    if message := given.target.missing_mtp:
        consequence = "The drafter does not need it, but this target cannot run its MTP head for a comparison."
        yield Finding(NOTE, "mtp_num_hidden_layers", message, consequence)


@rule(knows=REVIEWED_ENGINES, understands=ANY_DRAFTER)
def meets_the_target_that_it_was_made_for(given: RuleInput) -> Iterator[Finding]:
    recorded = given.file.content.get(TARGET_KEY)
    if not isinstance(recorded, dict) or not isinstance(before := recorded.get("samples"), dict):
        return
    now, name = fingerprint_of(given.target) or {"samples": {}}, recorded.get("name")
    shared = [tensor for tensor in now["samples"] if tensor in before]
    made_for = f"This drafter was exported or calibrated for {format_value(name, 100) if name else 'a local target'}"
    if not shared:
        message = f"{made_for}. Whether this target is that one is unknown: it has no weights here that compare."
        yield Finding(NOTE, "target", message, "A target of the same shapes may have other weights.")
    elif differing := [tensor for tensor in shared if now["samples"][tensor] != before[tensor]]:
        message = (
            f"{made_for}, and this target has other weights: {len(differing)} of {len(shared)} sampled tensors differ, "
            f"such as {differing[0]}. It is a fine-tune, another release or a requantised copy."
        )
        consequence = (
            "Acceptance can fall to almost nothing. Measure it on this target, and adapt the drafter if it has fallen. "
            "The fix only records this target."
        )
        yield Finding(WARNING, "target", message, consequence, fix={TARGET_KEY: now}, gist=ANOTHER_TARGET)
