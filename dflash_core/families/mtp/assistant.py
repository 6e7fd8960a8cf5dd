"""Gemma 4's assistant: what must agree between it and its target, whose keys and values its layers read."""

import re
from collections.abc import Iterator

from dflash_core.families.engines import LLAMACPP, SERVER_ENGINES
from dflash_core.families.mtp.head import Head
from dflash_core.finding import ERROR, NO_LOAD, NOTE, WARNING, Finding
from dflash_core.formatting import format_value, join_truncated, plural
from dflash_core.target.gguf_config import model_value

WIDTH = "backbone_hidden_size"
_KNOWN = re.compile(
    r"(model\.|nextn\.)?((pre|post)_projection|embed_tokens|lm_head|norm|rope_freqs|masked_embe?d\w+\..*)(\.weight)?|"
    r"(model|mtp)\.layers\.\d+\.(\w+norm|layer_scalar|layer_output_scale|mlp\.\w+|self_attn\.([qo]_proj|q_norm))"
    r"(\.weight)?"
)
_GGUF_KEYS = ("attention.sliding_window", "attention.sliding_window_pattern", "attention.key_length_swa")
_OWN_TARGET = f"{NO_LOAD} Each assistant is made for one target: take that target's own."


def assistant_findings(head: Head) -> Iterator[Finding]:
    checkpoint, target = head.checkpoint, head.target

    def misfit(field: str, message: str, right: object = None) -> Finding:
        return Finding(ERROR, field, message, _OWN_TARGET, refused_by=SERVER_ENGINES, likelier=right)

    def shapes(ending: str) -> list[tuple[int, ...]]:
        return [shape for name, shape in checkpoint.shapes.items() if shape and name.endswith(ending)]

    if not str(target.model_type).startswith("gemma4"):
        yield misfit("model_type", f"It is an assistant of Gemma 4, but the target is a {target.model_type}.")
        return
    if checkpoint.config is None and not checkpoint.is_gguf:
        consequence = f"{NO_LOAD} Put the one that it was published with beside it."
        yield Finding(ERROR, "config.json", "The assistant has no config.json.", consequence, refused_by=SERVER_ENGINES)
    stated = (
        checkpoint.config.content.get(WIDTH) if checkpoint.config else model_value(checkpoint, "embedding_length_out")
    )
    proven = next((shape[0] for shape in shapes("post_projection.weight")), stated)
    if proven != target.hidden_size:
        yield misfit(WIDTH, f"It reads states {proven} wide, but the target's hidden_size is {target.hidden_size}.")
    elif stated != proven and (checkpoint.config or checkpoint.is_gguf):
        message = f"Its config says {format_value(stated)}, but post_projection and the target are {proven} wide."
        yield Finding(ERROR, WIDTH, message, NO_LOAD, refused_by=SERVER_ENGINES, likelier=proven)
    for rows, _ in shapes("embed_tokens.weight"):
        if rows != target.vocab_size:
            yield misfit("vocab_size", f"It has {rows:,} tokens, but the target has {target.vocab_size:,}.")
    own = {shape[0] for shape in shapes("q_norm.weight")}
    theirs = {size for size in (target.head_dim, target.text_config.get("global_head_dim")) if type(size) is int}
    if not own <= theirs:
        yield misfit("head_dim", f"Its heads are {sorted(own)} wide, but the target's keys are {sorted(theirs)}.")
    if lacking := [key for key in _GGUF_KEYS if checkpoint.is_gguf and model_value(checkpoint, key) is None]:
        message, consequence = (
            f"The file lacks {join_truncated(lacking)}.",
            "llama.cpp may refuse it. Convert it again.",
        )
        yield Finding(WARNING, lacking[0], message, consequence, engines=(LLAMACPP,), unknown_to=(LLAMACPP,))
    if unknown := [name for name in checkpoint.shapes if not _KNOWN.fullmatch(name)]:
        message, consequence = f"Not understood: {join_truncated(unknown, 8)}.", "They may well belong to its class."
        yield Finding(NOTE, "weights", message, consequence, unknown_to=SERVER_ENGINES, tensors=tuple(unknown))
    elif checkpoint.headers:
        message = f"All {plural(len(checkpoint.tensors), 'tensor')} have an assistant's names."
        consequence = "Its width, vocabulary and head sizes were held against the target's. No value was read."
        yield Finding(NOTE, "weights", message, consequence, accounts_for_weights=True)
