"""What each engine makes of a DSpark drafter. Its block is reviewed by DFlash's rules."""

from collections.abc import Iterator

from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.scope import MODELLED
from dflash_core.families.dflash.fields import D
from dflash_core.families.dspark.layout import ANCHOR_FIRST, OWN_FIELDS
from dflash_core.families.engines import AUTHORS, PYTORCH_SERVERS, REVIEWED_ENGINES, SGLANG, VLLM
from dflash_core.finding import ERROR, NO_LOAD, NOTE, WARNING, Finding
from dflash_core.formatting import format_value, join_truncated, plural
from dflash_core.parsing.dotted import find


@rule(knows=REVIEWED_ENGINES, understands=MODELLED)
def what_it_is(given: RuleInput) -> Iterator[Finding]:
    config = given.config
    alignment = "anchor-first" if config[ANCHOR_FIRST] else "aligned as DFlash is"
    block = f"a block of {config['block_size']} gives {plural(config.drafts, 'draft')}"
    message = f"This is a DSpark drafter, {alignment}: {block}."
    consequence = "The servers run it by the method dspark. Only a measurement shows that training aligned it so."
    yield Finding(NOTE, ANCHOR_FIRST, message, consequence, refused_by=(AUTHORS,), gist="a DSpark drafter")


@rule(knows=REVIEWED_ENGINES, understands=MODELLED)
def dspark_architecture(given: RuleInput) -> Iterator[Finding]:
    stated = given.config["architectures"]
    if "architectures" in given.config.unreadable:
        return
    if not stated or given.drafter.family.is_wrong_architecture(stated[0], given.drafter.kind):
        message = f"This is a DSpark drafter, but architectures is {format_value(stated)}."
        consequence = "vLLM refuses it. Loaded as plain DFlash, it loses its heads and may draft one position off."
        fix = {"architectures": [given.drafter.family.architectures(given.drafter.kind)[0]]}
        yield Finding(ERROR, "architectures", message, consequence, fix=fix, refused_by=(VLLM,))


@rule(knows=REVIEWED_ENGINES)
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


@rule(knows=REVIEWED_ENGINES)
def engines_have_this_head(given: RuleInput) -> Iterator[Finding]:
    config, kind = given.config, given.config["markov_head_type"]
    rank = config["markov_rank"]
    if rank and kind != "vanilla":
        message = f"vLLM has only the vanilla Markov head, and this one is {kind}."
        yield Finding(NOTE, "markov_head_type", message, NO_LOAD, engines=(VLLM,), refused_by=(VLLM,))
    if rank == 0:
        message, consequence = "markov_rank is 0.", "SGLang requires a Markov head. vLLM's would stay untrained."
        yield Finding(NOTE, "markov_rank", message, consequence, None, PYTORCH_SERVERS, (SGLANG,), unknown_to=(VLLM,))
    if rank and given.lacks("markov_head_type"):
        message, fix = "SGLang requires markov_head_type.", {"markov_head_type": kind} if given.proof else None
        yield Finding(WARNING, "markov_head_type", message, NO_LOAD, fix, engines=(SGLANG,), refused_by=(SGLANG,))
