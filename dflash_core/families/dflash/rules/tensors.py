"""The weights themselves: what is missing, extra, renamed or quantised. The servers check little of this."""

import re
from collections.abc import Iterator

from dflash_core.checkpoint.listing import MASK_EMBEDDING_FILE
from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.engines import AUTHORS, PYTORCH_ENGINES, REVIEWED_ENGINES, SGLANG, VLLM
from dflash_core.families.rules.tensors import by_pattern
from dflash_core.finding import ERROR, WARNING, Finding
from dflash_core.formatting import join_truncated


@rule(knows=PYTORCH_ENGINES)
def unknown_tensors(given: RuleInput) -> Iterator[Finding]:
    kind = given.drafter.kind
    for names in by_pattern(given.proof.unknown if given.proof else ()):
        message = f"This {kind.label} has tensors that are not modelled: {join_truncated(names, 8)}."
        if re.search("qkv_proj|gate_up_proj", names[0]):
            consequence = "Only an engine that knows them uses them, and they are not reviewed here."
            yield Finding(WARNING, names[0], message, consequence, refused_by=(AUTHORS,))
        else:
            consequence = "vLLM refuses the file. The others ignore these weights, and accept fewer drafts."
            yield Finding(ERROR, names[0], message, consequence, refused_by=(VLLM,), unknown_to=(SGLANG,))


@rule(knows=REVIEWED_ENGINES)
def own_head(given: RuleInput) -> Iterator[Finding]:
    if given.proof and (rows := given.proof.values.get("draft_vocab_size")) and not given.is_gguf:
        others = (AUTHORS, SGLANG)
        message = f"This drafter has its own head of {rows:,} tokens."
        if "d2t" in given.proof.weights:
            message += " Keep it: target id = draft id + d2t[draft id]."
        consequence = (
            "Only vLLM and llama.cpp use it. The others draft with the target's head, which it was not trained with."
        )
        yield Finding(
            WARNING,
            "lm_head.weight",
            message,
            consequence,
            engines=others,
            gist="a head that it ignores",
            unknown_to=others,
        )


@rule(knows=PYTORCH_ENGINES)
def parts_the_authors_lack(given: RuleInput) -> Iterator[Finding]:
    consequence = "The authors' package ignores it, and accepts fewer drafts."
    if given.drafter.has_mask_embedding:
        message = f"{MASK_EMBEDDING_FILE} replaces the mask token's embedding. Keep it beside the weights."
        yield Finding(WARNING, "mask_token_id", message, consequence, engines=(AUTHORS,))
    if given.proof and "attention_sink_bias" in given.proof.values:
        yield Finding(
            WARNING,
            "attention_sink_bias",
            "The drafter has attention sinks.",
            consequence,
            engines=(AUTHORS,),
            gist="sinks that it ignores",
            unknown_to=(AUTHORS,),
        )
