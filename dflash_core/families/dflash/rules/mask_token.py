"""The token that fills the positions of a block that are still to be drafted."""

from collections.abc import Iterator

from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.scope import MODELLED
from dflash_core.families.engines import AUTHORS, LLAMACPP, REVIEWED_ENGINES, VLLM
from dflash_core.finding import ERROR, NOTE, WARNING, Finding
from dflash_core.formatting import format_value
from dflash_core.target.gguf_tokenizer import token_texts
from dflash_core.target.tokens import ordinary_token

MASK = "mask_token_id"
IN_USE = "If training used another token, far fewer drafts are accepted, with no error."


@rule(knows=REVIEWED_ENGINES, understands=MODELLED)
def mask_is_a_row(given: RuleInput) -> Iterator[Finding]:
    mask, rows = given.config[MASK], given.target.vocab_size
    if given.lacks(MASK):
        consequence = "SGLang invents a token that the drafter has never seen, and the other engines fail."
        fix = given.likeliest_fix(MASK)
        yield Finding(
            ERROR, MASK, "The config has no mask token.", consequence, fix=fix, refused_by=(AUTHORS, VLLM, LLAMACPP)
        )
    elif mask is not None and not 0 <= mask < rows:
        message = f"Token {mask} is outside the target's embedding, whose rows are 0 to {rows - 1}."
        consequence = "Engines fail on the first draft."
        fix = given.likeliest_fix(MASK)
        yield Finding(ERROR, MASK, message, consequence, fix=fix, refused_by=REVIEWED_ENGINES)


@rule(knows=REVIEWED_ENGINES, understands=MODELLED)
def mask_is_unused(given: RuleInput) -> Iterator[Finding]:
    mask = given.config[MASK]
    if mask is None or not 0 <= mask < given.target.vocab_size:
        return
    what, in_use = _describe(given, mask)
    if in_use and MASK not in given.measured and not given.is_published(MASK):
        fix = None if given.guesses[MASK][0].value == mask else given.likeliest_fix(MASK)
        yield Finding(WARNING, MASK, f"Token {mask} is {what}.", IN_USE, fix=fix)
    else:
        yield Finding(NOTE, MASK, f"Token {mask} is {what}.", "Only a measurement shows that training used it.")


def _describe(given: RuleInput, mask: int) -> tuple[str, bool]:
    """What the token is, and whether real text uses it."""
    tokens = given.target.tokens
    token, role = tokens.added.get(mask), tokens.roles.get(mask)
    name = f"{token.text}, " if token else ""
    if role:
        return f"{name}the {role} token", role in ("BOS", "EOS", "pad")
    if mask in tokens.in_template:
        return f"{name}which the chat template uses", True
    if token:
        return (
            f"{name}{'an unused special token' if token.special else 'which is not a special token'}",
            not token.special,
        )
    last_added = max(tokens.added, default=-1)
    if mask > last_added > 0.9 * given.target.vocab_size:
        return "a padding row of the embedding, past the tokenizer", False
    checkpoint = given.target.checkpoint
    if text := token_texts(checkpoint).get(mask) if checkpoint.is_gguf else ordinary_token(checkpoint.files, mask):
        return f"{format_value(text)}, which is not a special token", True
    if mask < last_added:
        return "an ordinary token of the vocabulary, not a special one", True
    return "not named by the target's tokenizer files, so it could not be checked", False
