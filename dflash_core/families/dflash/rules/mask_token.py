"""The token that fills a block's undrafted slots."""

from collections.abc import Iterator

from dflash_core.families.dflash.rule_input import Subject, rule
from dflash_core.finding import ALL, AUTHORS, ERROR, NOTE, VLLM, WARNING, Finding
from dflash_core.formatting import shown
from dflash_core.target.tokens import ordinary_token

MASK = "mask_token_id"
IN_USE = "If training used another token, far fewer drafts are accepted, with no error."


@rule
def mask_is_a_row(s: Subject) -> Iterator[Finding]:
    mask, rows = s.config[MASK], s.target.vocab_size
    if s.lacks(MASK):
        consequence = "The authors' package and vLLM fail; SGLang invents a token that the drafter has never seen."
        yield Finding(ERROR, MASK, "The config has no mask token.", consequence, s.best(MASK), ALL, (AUTHORS, VLLM))
    elif mask is not None and not 0 <= mask < rows:
        message = f"Token {mask} is outside the target's embedding, whose rows are 0 to {rows - 1}."
        yield Finding(ERROR, MASK, message, "Engines fail on the first draft.", s.best(MASK), refused_by=ALL)


@rule
def mask_is_unused(s: Subject) -> Iterator[Finding]:
    mask = s.config[MASK]
    if mask is None or not 0 <= mask < s.target.vocab_size:
        return
    what, in_use = _describe(s, mask)
    if in_use and MASK not in s.measured and not s.is_published(MASK):
        fix = None if s.guesses[MASK][0].value == mask else s.best(MASK)
        yield Finding(WARNING, MASK, f"Token {mask} is {what}.", IN_USE, fix)
    else:
        yield Finding(NOTE, MASK, f"Token {mask} is {what}.", "Only a measurement shows that training used it.")


def _describe(s: Subject, mask: int) -> tuple[str, bool]:
    """What the token is, and whether real text uses it."""
    tokens = s.target.tokens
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
    if mask > last_added > 0.9 * s.target.vocab_size:
        return "a padding row of the embedding, past the tokenizer", False
    if text := ordinary_token(s.target.checkpoint.files, mask):
        return f"{shown(text)}, which is not a special token", True
    if mask < last_added:
        return "an ordinary token of the vocabulary, not a special one", True
    return "not named by the target's tokenizer files, so it could not be checked", False
