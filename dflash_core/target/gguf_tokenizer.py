"""A tokenizer as GGUF metadata: reading a GGUF's own, and writing one from tokenizer.json."""

from functools import lru_cache
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint, read_json_file
from dflash_core.checkpoint.metadata import Value, value_of
from dflash_core.errors import InputError
from dflash_core.parsing.dotted import find
from dflash_core.target.gguf_config import TOKENS
from dflash_core.target.tokens import AddedToken, Tokens

TOKENIZER_MODEL, MERGES = "tokenizer.ggml.model", "tokenizer.ggml.merges"
TOKEN_TYPES, TEMPLATE = "tokenizer.ggml.token_type", "tokenizer.chat_template"
NORMAL, CONTROL, USER_DEFINED, UNUSED = 1, 3, 4, 5
ROLE_KEYS = {
    f"tokenizer.ggml.{name}_token_id": role
    for name, role in {
        "mask": "mask", "unknown": "unknown", "padding": "pad", "bos": "BOS", "eot": "EOS", "eos": "EOS",
    }.items()
}  # fmt: skip


def read_gguf_tokens(checkpoint: Checkpoint) -> Tokens:
    texts, types = token_texts(checkpoint), checkpoint.gguf_value(TOKEN_TYPES)
    typed = enumerate(types if isinstance(types, list) else [])
    added = {
        i: AddedToken(texts[i].encode(errors="replace").decode(), kind == CONTROL)
        for i, kind in typed
        if kind in (CONTROL, USER_DEFINED) and i in texts
    }
    roles = {i: role for key, role in ROLE_KEYS.items() if type(i := checkpoint.gguf_value(key)) is int}
    template = str(checkpoint.gguf_value(TEMPLATE) or "")
    in_template = frozenset(i for i, token in added.items() if token.text in template)
    return Tokens(added, roles, in_template, None, template)


@lru_cache(2)
def token_texts(checkpoint: Checkpoint) -> dict[int, str]:
    """By id, from a GGUF's metadata or else from tokenizer.json. Empty if there is neither."""
    if checkpoint.is_gguf:
        tokens = checkpoint.gguf_value(TOKENS)
        return dict(enumerate(map(str, tokens))) if isinstance(tokens, list) else {}
    return _texts_in(_tokenizer_json(checkpoint))


def tokenizer_values(checkpoint: Checkpoint, tokens: Tokens, rows: int) -> dict[str, Value]:
    """The metadata that gives a drafter this target's tokenizer, with a token for each of its `rows`."""
    if checkpoint.is_gguf and TOKENS in checkpoint.gguf_values:
        return {key: value for key, value in checkpoint.gguf_values.items() if key.startswith("tokenizer.")}
    tokenizer = {} if checkpoint.is_gguf else _tokenizer_json(checkpoint)
    merges, known = find(tokenizer, "model.merges"), _texts_in(tokenizer)
    if not (merges and isinstance(merges, list) and known):
        raise InputError(
            f"A GGUF drafter carries its target's tokenizer, but {checkpoint.name} has no tokenizer.json with a BPE "
            "vocabulary. Give the target's own folder or its GGUF."
        )
    known = {i: token.text for i, token in tokens.added.items()} | known

    def token_type(i: int) -> int:
        if i in tokens.added:
            return CONTROL if tokens.added[i].special else USER_DEFINED
        return NORMAL if i in known else UNUSED

    contents: dict[str, Any] = {
        # A drafter is given token ids and never splits text, so it needs no particular pre-tokenizer.
        TOKENIZER_MODEL: "llama" if find(tokenizer, "model.byte_fallback") else "gpt2",
        "tokenizer.ggml.pre": "default",
        TOKENS: [known.get(i, f"[PAD{i}]") for i in range(rows)],
        TOKEN_TYPES: list(map(token_type, range(rows))),
        MERGES: [" ".join(map(str, each)) if isinstance(each, list) else str(each) for each in merges],
    }
    key_of = {role: key for key, role in ROLE_KEYS.items()}
    contents |= {key_of[role]: i for i, role in tokens.roles.items() if 0 <= i < rows}
    return {key: value_of(content) for key, content in contents.items()}


def _tokenizer_json(checkpoint: Checkpoint) -> dict[str, Any]:
    file = read_json_file(checkpoint.files, "tokenizer.json")
    return file.content if file else {}


def _texts_in(tokenizer: dict[str, Any]) -> dict[int, str]:
    vocabulary, added = find(tokenizer, "model.vocab"), tokenizer.get("added_tokens")
    pairs = list(vocabulary.items()) if isinstance(vocabulary, dict) else []
    if pairs and isinstance(added, list):
        pairs += [(entry.get("content"), entry.get("id")) for entry in added if isinstance(entry, dict)]
    return {i: text for text, i in pairs if type(i) is int and isinstance(text, str)}
