"""What a target's tokenizer files say about its special tokens, without loading a tokenizer."""

from codecs import BOM_UTF8
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ijson

from dflash_core.checkpoint.files import Files
from dflash_core.checkpoint.listing import read_json_file
from dflash_core.errors import InputError
from dflash_core.parsing.jsonfile import MAX_JSON_BYTES

ADDED_TOKENS_BYTES = 2_000_000  # tokenizer.json lists them first, so the vocabulary need not be read.


@dataclass(frozen=True)
class AddedToken:
    text: str
    special: bool


@dataclass(frozen=True)
class Tokens:
    added: dict[int, AddedToken]
    roles: dict[int, str]
    """BOS, EOS, pad, unknown or mask."""
    in_template: frozenset[int]
    core_end: int | None
    """The first id past tokenizer.json's own tokens; tokenizer_config.json may add more."""
    template: str
    """The chat template."""

    @property
    def has_thinking_mode(self) -> bool:
        return "enable_thinking" in self.template

    @property
    def takes_tools(self) -> bool:
        """Whether the chat template puts a request's tools into the prompt."""
        return "tools" in self.template

    def is_bos_eos_or_pad(self, token_id: int) -> bool:
        return self.roles.get(token_id) in ("BOS", "EOS", "pad")

    def spare(self) -> list[int]:
        """Special tokens that chat never uses."""
        unused = (i for i in sorted(self.added) if i not in self.roles and i not in self.in_template)
        return [i for i in unused if self.added[i].special]


def read_tokens(files: Files, config: dict[str, Any]) -> Tokens:
    """`config` is the target's text config, which names token ids too."""
    file = read_json_file(files, "tokenizer_config.json")
    settings = file.content if file else {}
    core = _added(_tokenizer_json_entries(files))
    listed = settings.get("added_tokens_decoder")
    entries = [{**v, "id": k} for k, v in listed.items() if isinstance(v, dict)] if isinstance(listed, dict) else []
    added = core | _added(entries)
    ids = {token.text: i for i, token in added.items()}
    roles: dict[int, str] = {}
    sources = [settings, config]
    for name in ("generation_config.json", "special_tokens_map.json"):
        with suppress(InputError):  # The engine that loads a faulty one reports it.
            sources += [other.content] if (other := read_json_file(files, name)) else []
    for key, role in (("mask", "mask"), ("unk", "unknown"), ("pad", "pad"), ("bos", "BOS"), ("eos", "EOS")):
        found = []
        for source in sources:
            named, numbered = source.get(f"{key}_token"), source.get(f"{key}_token_id")
            text = named.get("content") if isinstance(named, dict) else named
            found += [ids.get(str(text)), *(numbered if isinstance(numbered, list) else [numbered])]
        roles |= {i: role for i in found if type(i) is int}
    template = str(settings.get("chat_template") or "")
    template += _read(files, "chat_template.jinja", MAX_JSON_BYTES).decode(errors="replace")
    in_template = frozenset(i for i, token in added.items() if token.text in template)
    return Tokens(added, roles, in_template, max(core) + 1 if core else None, template)


def ordinary_token(files: Files, token_id: int) -> str | None:
    """The text of a token of the BPE vocabulary."""
    for name, path in (("vocab.json", ""), ("tokenizer.json", "model.vocab")):
        with suppress(ijson.JSONError):
            for text, number in ijson.kvitems(_read(files, name, MAX_JSON_BYTES), path):
                if number == token_id:
                    return str(text)
    return None


def _read(files: Files, name: str, limit: int) -> bytes:
    """Empty for a file that is not there."""
    return files.read(name, 0, min(files.sizes[name], limit)).removeprefix(BOM_UTF8) if name in files.sizes else b""


def _tokenizer_json_entries(files: Files) -> list[Any]:
    with suppress(ijson.JSONError, StopIteration, TypeError):
        return list(next(ijson.items(_read(files, "tokenizer.json", ADDED_TOKENS_BYTES), "added_tokens")))
    return []


def _added(entries: list[Any]) -> dict[int, AddedToken]:
    return {
        int(entry["id"]): AddedToken(entry["content"], entry.get("special") is True)
        for entry in entries
        if isinstance(entry, dict) and str(entry.get("id")).isdecimal() and isinstance(entry.get("content"), str)
    }
