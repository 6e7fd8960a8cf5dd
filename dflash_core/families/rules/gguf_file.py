"""A GGUF drafter's own metadata, tokenizer and token map."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from dflash_core.checkpoint.listing import read_json_file
from dflash_core.checkpoint.tensors import UNKNOWN_TYPE
from dflash_core.errors import InputError
from dflash_core.families.base.fields import SIZES
from dflash_core.families.base.layout import StatedConfig
from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.scope import ANY_DRAFTER
from dflash_core.families.engines import (
    LLAMACPP,
    REVIEWED_ENGINES,
)
from dflash_core.families.gguf.faults import map_holds_offsets, tokenizer_difference, unloadable_parts
from dflash_core.families.gguf.token_map import are_token_ids, stored_map
from dflash_core.families.kind import kind_of_config
from dflash_core.families.rules.layers import IDS, lacks_plus_one
from dflash_core.families.rules.llamacpp import ONLY
from dflash_core.finding import ERROR, NO_LOAD, NOTE, SILENT, WARNING, Finding
from dflash_core.formatting import format_value
from dflash_core.target.gguf_config import TOKENS
from dflash_core.target.gguf_tokenizer import token_texts

MENDED = "An export to GGUF mends it."
MASKS = ("layer_types", "sliding_window", "is_causal")


@rule(knows=(LLAMACPP,), understands=ANY_DRAFTER)
def types_are_known(given: RuleInput) -> Iterator[Finding]:
    if types := sorted(
        {each.dtype for each in given.drafter.checkpoint.tensors if each.dtype.startswith(UNKNOWN_TYPE)}
    ):
        message = f"It has tensors of a type that we do not know: {', '.join(types)}."
        consequence = "That may be a fork's, or newer than the llama.cpp that we read. Ask the engine."
        yield Finding(WARNING, "weights", message, consequence, unknown_to=ONLY, gist="an unknown tensor type")


@rule(knows=REVIEWED_ENGINES)
def file_loads(given: RuleInput) -> Iterator[Finding]:
    keys = given.drafter.family.gguf.keys
    for key, message in unloadable_parts(given.drafter).items() if given.is_gguf else ():
        field, consequence = keys[key].field if key in keys else key, f"{NO_LOAD} {MENDED}"
        finding = Finding(ERROR, field, message, consequence, engines=ONLY, refused_by=ONLY, mended_by_export=True)
        is_a_tensors_type = any(tensor.name == key for tensor in given.drafter.checkpoint.tensors)
        yield replace(finding, unseen_by=ONLY) if is_a_tensors_type else finding


@rule(knows=REVIEWED_ENGINES, unseen_by=(LLAMACPP,))
def ids_have_their_plus_one(given: RuleInput) -> Iterator[Finding]:
    if given.is_gguf and min(ids := given.config[IDS] or [0]) == -1:
        meant = [i + 1 for i in ids]
        message = f"{lacks_plus_one(given, meant, 'ids')} Its 0 reads the embedding, and no layer."
        yield Finding(ERROR, IDS, message, SILENT, fix={IDS: meant})


@rule(knows=REVIEWED_ENGINES)
def file_is_this_config(given: RuleInput) -> Iterator[Finding]:
    """For a config that was given or edited. llama.cpp runs what the file says."""
    if not given.is_gguf:
        return
    with suppress(InputError):  # A value that GGUF cannot store has its own finding.
        for name, message in _differences(given, given.config, "this config").items():
            consequence = f"llama.cpp runs what the file says. {MENDED}"
            yield Finding(
                WARNING,
                name,
                message,
                consequence,
                engines=ONLY,
                unknown_to=ONLY,
                gist="the file does not have this config yet",
                mended_by_export=True,
            )


@rule(knows=REVIEWED_ENGINES)
def like_the_config_it_came_from(given: RuleInput) -> Iterator[Finding]:
    checkpoint, layout = given.drafter.checkpoint, given.drafter.family.gguf
    if not given.is_gguf:
        return
    with suppress(InputError):
        source, name = layout.recorded_config(checkpoint), "the config that it was exported from"
        if source is None:
            source, name = _config_beside(given), "the config.json beside it"
        if source is None:
            return
        overruled = layout.differing_fields(checkpoint, given.config).keys() | given.measured
        for field, message in _differences(given, source, name).items():
            if field not in overruled:
                fix = {each: source[each] for each in (MASKS if field in MASKS else [field])}
                yield Finding(WARNING, field, message, SILENT, fix=fix)


def _config_beside(given: RuleInput) -> StatedConfig | None:
    """The converter writes into the drafter's own folder, so a drafter's config of the same sizes is its source."""
    file = read_json_file(given.drafter.checkpoint.files, "config.json")
    if file is None or kind_of_config(file.content) not in given.drafter.family.kinds:
        return None
    beside = given.drafter.family.read(file.content)
    return beside if all(beside[name] == given.config[name] for name in SIZES) else None


def _differences(given: RuleInput, config: StatedConfig, name: str) -> dict[str, str]:
    checkpoint, layout = given.drafter.checkpoint, given.drafter.family.gguf
    found = layout.differing_fields(checkpoint, config)
    messages = {
        field: f"The file has {field} {format_value(value)}, but {name} has {format_value(config[field])}."
        for field, value in found.items()
    }
    if IDS in found and config[IDS] == checkpoint.gguf_value(layout.target_layers):
        messages[IDS] = lacks_plus_one(given, config[IDS], f"the ids of {name}")
    if found.get("sliding_window", 0) is None:
        messages = {field: message for field, message in messages.items() if field not in MASKS}
        messages["sliding_window"] = f"The file has lost its window: {name} has {config['sliding_window']}."
    elif "is_causal" in found and "layer_types" not in found:
        state = "causal" if checkpoint.gguf_value(layout.key("attention.causal")) else "not causal"
        messages["is_causal"] = f"The file's layers are {state}, unlike those of {name}."
    return messages


@rule(knows=REVIEWED_ENGINES)
def tokenizer_is_the_targets(given: RuleInput) -> Iterator[Finding]:
    target = given.target.checkpoint
    if given.is_gguf and TOKENS not in target.gguf_values and not token_texts(target):
        message = "The target has no tokenizer files, so whether the drafter has the same tokenizer is unknown."
        yield Finding(NOTE, "tokenizer", message, "With another tokenizer, its drafts mean nothing to this target.")
    elif given.is_gguf and (difference := tokenizer_difference(given.drafter.checkpoint, given.target)):
        consequence = (
            "It was converted beside another model. If it was also trained for that one, its drafts mean nothing to "
            "this target. An export to GGUF takes this target's tokenizer."
        )
        yield Finding(WARNING, "tokenizer", difference, consequence)


@rule(knows=REVIEWED_ENGINES, unseen_by=(LLAMACPP,))
def token_map_holds_ids(given: RuleInput) -> Iterator[Finding]:
    checkpoint, rows = given.drafter.checkpoint, given.target.vocab_size
    if not (given.is_gguf and given.proof and "d2t" in given.proof.weights):
        return
    if (values := stored_map(checkpoint)) is None:
        message, consequence = "The values of d2t could not be read.", "Whether they are token ids cannot be told."
        yield Finding(NOTE, "d2t", message, consequence, engines=ONLY, unknown_to=ONLY, gist="d2t was not read")
    elif map_holds_offsets(checkpoint, rows):
        message = "d2t holds offsets, as PyTorch engines store it. In a GGUF it must hold the token ids themselves."
        consequence = f"Almost every draft is the wrong token. {MENDED}"
        yield Finding(ERROR, "d2t", message, consequence, engines=ONLY, mended_by_export=True)
    elif not are_token_ids(values, rows):
        message = f"d2t holds neither distinct token ids below {rows:,} nor offsets to them."
        yield Finding(ERROR, "d2t", message, "Drafts are the wrong tokens, or the engine fails on them.")
