"""What SGLang makes of an EAGLE-3 drafter. Its loader checks for no missing tensor, so most faults are silent."""

from collections.abc import Iterator

from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.scope import Attention, Scope
from dflash_core.families.engines import REVIEWED_ENGINES, SGLANG
from dflash_core.families.rules.layers import IDS
from dflash_core.finding import NO_LOAD, NOTE, SILENT, WARNING, Finding
from dflash_core.formatting import join_truncated
from dflash_core.target.layer_types import SLIDING

ONLY = (SGLANG,)
ROWS, TIED = "draft_vocab_size", "tie_word_embeddings"
ITS_CLASSES = Scope((Attention.GROUPED, Attention.LATENT), ("Eagle3DeepseekV2ForCausalLM",), ("model_type",))
"""Both of its EAGLE-3 classes choose their head in the same way."""
TAPS_THE_LAST_LAYER = ("GptOssForCausalLM",)


@rule(knows=REVIEWED_ENGINES, understands=ITS_CLASSES)
def sglang_finds_the_head(given: RuleInput) -> Iterator[Finding]:
    """It borrows the target's head only for a draft_vocab_size of null."""
    config = given.config
    if given.is_speculators or given.is_gguf or ROWS in config.unreadable:
        return
    rows = given.proof.values.get(ROWS) if given.proof else None
    fix = {ROWS: rows} if given.proof else None
    if ROWS not in config.document and given.design.is_modelled:
        message = f"SGLang requires the key {ROWS}: the rows of the drafter's own head, or null if it has none."
        yield Finding(WARNING, ROWS, message, NO_LOAD, fix, ONLY, refused_by=ONLY)
    elif not given.proof:
        return
    elif config[TIED]:
        lost = "drops the trained lm_head" if rows else "does not borrow the target's head"
        message = f"{TIED} is true, so SGLang {lost} and drafts with the embedding."
        if rows or not config[ROWS] or not given.target.tie_word_embeddings:
            yield Finding(WARNING, TIED, message, SILENT, {TIED: False, ROWS: rows}, ONLY, wrong_on=ONLY)
    elif config[ROWS] and not rows:
        message = f"{ROWS} is set and there is no lm_head, so SGLang runs a random head."
        yield Finding(WARNING, ROWS, message, "Almost no draft is accepted.", fix, ONLY, wrong_on=ONLY)
    elif rows and not config[ROWS]:
        message = f"{ROWS} is null, so SGLang takes the target's head in place of the drafter's own."
        yield Finding(WARNING, ROWS, message, SILENT, fix, ONLY, unknown_to=ONLY)


@rule(knows=REVIEWED_ENGINES, unseen_by=ONLY)
def sglang_has_these_parts(given: RuleInput) -> Iterator[Finding]:
    config = given.config
    if given.is_speculators or given.is_gguf:
        return
    unusual = {name: config[name] for name in ("norm_before_residual", "attention_bias")}
    unusual["sliding_window"] = SLIDING in config["layer_types"]
    if ignored := [name for name, holds in unusual.items() if holds]:
        message, gist = f"SGLang's EAGLE-3 has no {join_truncated(ignored)}.", f"it ignores {ignored[0]}"
        yield Finding(NOTE, ignored[0], message, SILENT, engines=ONLY, unknown_to=ONLY, gist=gist)
    is_last_tapped = given.target.num_hidden_layers - 1 in (config[IDS] or ())
    if is_last_tapped and not set(given.target.architectures) & set(TAPS_THE_LAST_LAYER):
        message = "The drafter reads the target's last layer, which SGLang captures only for some targets."
        consequence, gist = "For the others it fails on the first request.", "a tap on the last layer"
        yield Finding(NOTE, IDS, message, consequence, engines=ONLY, unknown_to=ONLY, gist=gist)
