"""What each engine makes of a DSpark drafter. Its block is reviewed by DFlash's rules."""

from collections.abc import Iterator

from dflash_core.families.common.rule_input import RuleInput, rule
from dflash_core.families.common.rules.sizes import unmodelled_architecture
from dflash_core.families.dflash.fields import D
from dflash_core.families.dspark.layout import ANCHOR_FIRST, DSPARK_CLASSES, OWN_FIELDS
from dflash_core.families.engine_names import AUTHORS, FOUR_ENGINES, PYTORCH_SERVERS, SGLANG, VLLM
from dflash_core.finding import ERROR, NO_LOAD, NOTE, WARNING, Finding
from dflash_core.formatting import format_value, join_truncated, plural
from dflash_core.parsing.dotted import find


@rule(knows=FOUR_ENGINES)
def what_it_is(given: RuleInput) -> Iterator[Finding]:
    config = given.config
    alignment = "anchor-first" if config[ANCHOR_FIRST] else "aligned as DFlash is"
    block = f"a block of {config['block_size']} gives {plural(config.drafts, 'draft')}"
    message = f"This is a DSpark drafter, {alignment}: {block}."
    consequence = "The servers run it by the method dspark. Only a measurement shows that training aligned it so."
    yield Finding(NOTE, ANCHOR_FIRST, message, consequence, refused_by=(AUTHORS,), gist="a DSpark drafter")


@rule(knows=FOUR_ENGINES)
def dspark_architecture(given: RuleInput) -> Iterator[Finding]:
    stated = given.config["architectures"]
    if "architectures" in given.config.unreadable:
        return
    if not stated or given.drafter.family.is_wrong_architecture(stated[0], given.drafter.kind):
        message = f"This is a DSpark drafter, but architectures is {format_value(stated)}."
        consequence = "vLLM refuses it. Loaded as plain DFlash, it loses its heads and may draft one position off."
        fix = {"architectures": [DSPARK_CLASSES[0]]}
        yield Finding(ERROR, "architectures", message, consequence, fix=fix, refused_by=(VLLM,))
    elif stated[0] not in DSPARK_CLASSES:
        yield unmodelled_architecture(stated[0])


@rule(knows=FOUR_ENGINES)
def heads_are_where_engines_look(given: RuleInput) -> Iterator[Finding]:
    """SpecForge nests these keys."""
    config, servers = given.config, PYTORCH_SERVERS
    if nested := [field.name for field in OWN_FIELDS if list(config.places.get(field.name, ())) == [D + field.name]]:
        message = f"These stand only in dflash_config: {join_truncated(nested)}."
        consequence = "The servers look at the top level. They need markov_rank, and assume an anchor-first block."
        fix, refusing = {name: config[name] for name in nested}, (VLLM,) if "markov_rank" in nested else ()
        yield Finding(WARNING, nested[0], message, consequence, fix, servers, refusing, unknown_to=servers)
    if find(config.document, D + ANCHOR_FIRST):
        message, fix = f"{D}{ANCHOR_FIRST} is true, which vLLM takes for a faulty DFlash config.", {ANCHOR_FIRST: True}
        yield Finding(WARNING, ANCHOR_FIRST, message, NO_LOAD, fix, engines=(VLLM,), refused_by=(VLLM,))
    if given.proof is None and given.lacks("markov_rank"):
        yield Finding(ERROR, "markov_rank", "The config has no markov_rank.", NO_LOAD, refused_by=servers)


@rule(knows=FOUR_ENGINES)
def engines_have_this_head(given: RuleInput) -> Iterator[Finding]:
    config, kind = given.config, given.config["markov_head_type"]
    doubts = [
        (
            VLLM,
            "markov_head_type",
            config["markov_rank"] and kind != "vanilla",
            f"vLLM 0.32 has no {kind} Markov head.",
        ),
        (SGLANG, "markov_rank", config["markov_rank"] == 0, "Some versions of SGLang require a Markov head."),
        (SGLANG, ANCHOR_FIRST, not config[ANCHOR_FIRST], "Some versions of SGLang take every block as anchor-first."),
    ]
    for engine, name, holds, message in doubts:
        if holds:
            consequence = "Benchmark it there before you rely on it."
            yield Finding(WARNING, name, message, consequence, engines=(engine,), unknown_to=(engine,))
