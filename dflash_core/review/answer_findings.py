"""The findings in an engine's answer: what it refused, left unloaded, or runs otherwise than the config means."""

import math
import re
from collections.abc import Iterator
from typing import Any

from dflash_core.families.base.rule_input import RuleInput
from dflash_core.families.dflash.spec import layer_mask
from dflash_core.families.engines import LLAMACPP, LOADERS
from dflash_core.families.rules.layers import IDS
from dflash_core.families.rules.target import PADDING_ROWS
from dflash_core.finding import ERROR, NO_LOAD, NOTE, SILENT, WARNING, Finding
from dflash_core.formatting import format_value, join_truncated, plural
from dflash_core.review.answer import Answer
from dflash_core.target.layer_types import SLIDING
from dflash_core.target.target import Target

NEVER_NEEDED = re.compile(r"t2d$|confidence_head\.|rotary_emb\.|embed_tokens\.")
"""Drafts are the same without these. A stored embedding is a copy of the target's."""


def findings_in(given: RuleInput, engine: str, answer: Answer) -> Iterator[Finding]:
    name = LOADERS[engine].label
    if answer.error:
        yield Finding(ERROR, "loader", f"{name} says: {answer.error}", NO_LOAD, refused_by=(engine,), gist=answer.error)
        return
    message = f"{name} loaded it as {answer.model_class}. In effect: {settings_text(answer)}."
    consequence = "Its loader was given names and shapes, and no values. Only a benchmark shows how well it drafts."
    yield Finding(NOTE, "loader", message, consequence, accounts_for_weights=True)
    yield from _tensor_faults(given, engine, answer)
    yield from _misfits(given, engine, answer)
    for field, (meant, found) in _settings_to_compare(given, answer).items():
        if meant is not None and found is not None and not _same(meant, found):
            message = f"{name} runs with {field} {format_value(found)}, but the config means {format_value(meant)}."
            is_beyond_gguf = engine == LLAMACPP and field == "is_causal"  # Its one switch has a finding of its own.
            yield Finding(WARNING if is_beyond_gguf else ERROR, field, message, SILENT)


def _tensor_faults(given: RuleInput, engine: str, answer: Answer) -> Iterator[Finding]:
    name, shares_whole_head = LOADERS[engine].label, answer.head == "target" and not _head_is_cut(given, answer)
    has_whole_head = (answer.head_rows or 0) >= given.target.vocab_size - _padding(given.target)
    unfilled = [each for each in answer.never_loaded if not (has_whole_head and each == "draft_id_to_target_id")]
    if unfilled:
        message = f"No tensor fills these parameters of {name}: {join_truncated(unfilled, 8)}."
        gist = f"{plural(len(unfilled), 'parameter')} never loaded"
        yield Finding(ERROR, unfilled[0], message, "They stay untrained, and few drafts are accepted.", gist=gist)
    if cut := answer.cut_short:
        message = f"{name} reads only the first part of {join_truncated(cut, 8)}: its sizes are smaller than theirs."
        yield Finding(ERROR, cut[0], message, SILENT, gist=f"{plural(len(cut), 'tensor')} cut short")
    if padded := answer.padded:
        message, gist = (
            f"{name} pads {join_truncated(padded, 8)} with zeros.",
            f"{plural(len(padded), 'tensor')} padded",
        )
        consequence = "That is harmless only if its sizes are too large, and no tensor is too small."
        yield Finding(WARNING, padded[0], message, consequence, gist=gist, unknown_to=(engine,))
    if ignored := [each for each in answer.ignored if not NEVER_NEEDED.search(each)]:
        message, gist = f"{name} ignores {join_truncated(ignored, 8)}.", f"{plural(len(ignored), 'tensor')} ignored"
        unknown = set(given.proof.unaccounted if given.proof else ())
        may_be_targets = {"lm_head.weight"} if shares_whole_head and "d2t" not in ignored else set()
        if set(ignored) <= unknown | may_be_targets:
            consequence = "If the drafter was trained with them, fewer drafts are accepted."
            yield Finding(WARNING, ignored[0], message, consequence, gist=gist, unknown_to=(engine,))
        else:
            yield Finding(ERROR, ignored[0], message, SILENT, gist=gist)


def _padding(target: Target) -> int:
    """The most rows at the end of an embedding that may be no tokens."""
    return min(PADDING_ROWS, target.vocab_size // 16)


def _head_is_cut(given: RuleInput, answer: Answer) -> bool:
    rows, vocabulary = answer.head_rows or given.target.vocab_size, given.target.vocab_size
    return answer.head == "target" and not vocabulary - _padding(given.target) <= rows <= vocabulary


def _misfits(given: RuleInput, engine: str, answer: Answer) -> Iterator[Finding]:
    """Settings in effect that load, and then fail on the first request or draft nonsense."""
    name, target, stops = LOADERS[engine].label, given.target, "It fails on the first request."
    if answer.taps is not None:
        real = {tap for tap in answer.taps if -1 <= tap < target.num_hidden_layers}  # -1 is the embedding.
        width = len(real) * target.hidden_size
        if width != (answer.fc_width or len(answer.taps) * target.hidden_size):
            message = (
                f"{name} taps layers {format_value(answer.taps)} of {target.num_hidden_layers}. That gives {width:,} "
                "values a token, which is not what its fc takes."
            )
            yield Finding(ERROR, IDS, message, stops, refused_by=(engine,))
    mask = answer.mask_token_id
    if "mask_token_id" in given.config.fields and not 0 <= (-1 if mask is None else mask) < target.vocab_size:
        found = "no mask token in the config" if mask is None else f"the mask token {mask}, which the target lacks"
        yield Finding(ERROR, "mask_token_id", f"{name} finds {found}.", "It fails, or invents a token.")
    if _head_is_cut(given, answer):
        message = f"{name} drafts with {answer.head_rows:,} rows of the target's head, which has {target.vocab_size:,}."
        yield Finding(ERROR, "draft_vocab_size", message, SILENT)
    is_reduced = answer.head == "own" and (answer.head_rows or 0) < target.vocab_size - _padding(target)
    if is_reduced and answer.token_map_rows != answer.head_rows:
        message = f"{name} has a head of {answer.head_rows:,} rows, and no map of as many rows to the target's tokens."
        yield Finding(ERROR, "d2t", message, "Drafts are the wrong tokens.")
    if answer.head == "embedding":
        message = f"{name} ties the drafter's head to the embedding, and drops any head that was trained."
        if given.proof and "lm_head.weight" in given.proof.weights:
            yield Finding(ERROR, "tie_word_embeddings", message, SILENT)


def _settings_to_compare(given: RuleInput, answer: Answer) -> dict[str, tuple[Any, Any]]:
    """By field, what the config means and what is in effect. Layers that are not modelled are left out."""
    config, layers = given.config, answer.layers
    pairs: dict[str, tuple[Any, Any]]
    pairs = {IDS: (config[IDS], answer.taps), "mask_token_id": (config["mask_token_id"], answer.mask_token_id)}
    if not given.design.is_modelled or not layers:
        return pairs
    kinds, is_chained = config["layer_types"], "is_causal" not in config.fields
    masks = [layer_mask(kind, config["sliding_window"], is_chained or config["is_causal"]) for kind in kinds]
    has_window = SLIDING not in kinds or config["sliding_window"]
    pairs |= {
        "sliding_window": ([mask.window for mask in masks] if has_window else None, [each.window for each in layers]),
        "is_causal": ([mask.causal for mask in masks], [each.causal for each in layers]),
        "rope_theta": (config.values.get("rope_theta"), layers[0].rope_theta),
        "rms_norm_eps": (config.values.get("rms_norm_eps"), answer.rms_norm_eps),
    }
    if given.design.has_plain_rope:
        pairs["rope_scaling"] = ((config["rope_scaling"] or {}).get("factor", 1), layers[0].rope_factor)
        pairs["partial_rotary_factor"] = (config["partial_rotary_factor"], layers[0].rope_share)
    return pairs


def _same(meant: Any, found: Any) -> bool:
    """A GGUF holds its numbers in float32."""
    return (
        math.isclose(meant, found, rel_tol=1e-5)
        if isinstance(found, float) and type(meant) in (int, float)
        else meant == found
    )


def settings_text(answer: Answer) -> str:
    masks = [f"{each.window or 'full'} {'causal' if each.causal else 'both ways'}" for each in answer.layers]
    first = answer.layers[0] if answer.layers else None
    heads = {"own": "its own head", "target": "the target's head", "embedding": "the embedding as head"}
    parts = [
        answer.runner and f"the {answer.runner} runner",
        answer.taps and f"taps {format_value(answer.taps)}",
        answer.mask_token_id is not None and f"mask token {answer.mask_token_id}",
        first and first.rope_theta and f"RoPE base {first.rope_theta:,.0f}",
        first and first.rope_factor not in (None, 1) and f"RoPE stretched {first.rope_factor:g} times",
        first and first.rope_share not in (None, 1) and f"RoPE on {first.rope_share:.0%} of each head",
        masks and f"layers {', '.join(masks)}",
        answer.head and f"{heads[answer.head]} ({answer.head_rows:,} rows)",
    ]
    return "; ".join(str(part) for part in parts if part)
