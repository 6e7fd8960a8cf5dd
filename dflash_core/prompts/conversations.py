"""From one row of a prompt set or a request log to a prompt."""

import json
import re
from itertools import count
from string import ascii_uppercase
from typing import Any

from dflash_core.errors import InputError
from dflash_core.formatting import format_value, join_truncated
from dflash_core.parsing.jsonfile import parse_json
from dflash_core.prompts.bounds import MAX_VALUES_A_ROW, size_of, too_much
from dflash_core.prompts.prompt import NO_CATEGORY, OWN_ANSWER, Message, Prompt

PROMPT_KEYS = (
    "messages", "conversations", "conversation", "prompt", "turns", "question", "problem", "instruction", "text",
)  # fmt: skip
PASSAGE_KEYS = ("input", "context")
"""Alpaca's and Dolly's names for a text that goes with the instruction."""
SYSTEM_KEYS = ("system", "system_prompt")
CATEGORY_KEYS = ("category", "subject")
UNAPPLIED_KEYS = ("chat_template_kwargs", "documents", "response_format", "continue_final_message", "tool_choice")
"""Options of a logged request that can change its prompt or its answer."""
CHOICE_KEYS = ("choices", "options")
CHOICE_COLUMNS = tuple(
    tuple(f"{prefix}{letter}" for letter in "abcdefghij") for prefix in ("", "option_", "option", "choice_", "op")
)
"""The ways in which a table gives each choice a column."""
ENVELOPE_KEYS = ("body", "request")
USED_KEYS = {
    *PASSAGE_KEYS, *SYSTEM_KEYS, *CATEGORY_KEYS, *UNAPPLIED_KEYS, *CHOICE_KEYS, *ENVELOPE_KEYS, "tools", "functions",
    *(key for columns in CHOICE_COLUMNS for key in columns),
}  # fmt: skip
"""All that is read of a row, besides its prompt."""
ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "model"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),  # Few chat templates know a developer.
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
}
SPEED_BENCH_PLACEHOLDER = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE"


def fields_of(row: Any) -> dict[str, Any]:
    """With keys in lower case. A batch file's request is taken out of its envelope."""
    if not isinstance(row, dict):
        return {"prompt": row}
    fields = {str(key).strip().lower(): value for key, value in row.items()}
    inner = next((fields[key] for key in ENVELOPE_KEYS if key in fields), None)
    return fields | fields_of(inner) if isinstance(inner, dict) else fields


def unapplied_options(row: Any) -> list[str]:
    fields = fields_of(row)
    unapplied = [key for key in UNAPPLIED_KEYS if fields.get(key) and fields[key] != "auto"]
    are_in_prompt = _choices(fields) and not any(key in fields for key in PROMPT_KEYS[:3])
    return unapplied + ([] if are_in_prompt else [key for key in CHOICE_KEYS if fields.get(key)])


def _choices(fields: dict[str, Any]) -> str:
    """A question's choices, one a line with its letter. Empty for a log's choices, which are answers."""
    given = next((fields[key] for key in CHOICE_KEYS if fields.get(key)), None)
    labelled: list[tuple[Any, Any]] = []
    if given is None:
        keys = next((keys for keys in CHOICE_COLUMNS if _are_choices(fields, keys)), ())
        labelled = [(key[-1].upper(), fields[key]) for key in keys if _is_given(fields.get(key))]
    elif isinstance(given, dict) and isinstance(given.get("text"), list) and isinstance(given.get("label"), list):
        labelled = list(zip(given["label"], given["text"], strict=False))  # ARC and CommonsenseQA.
    elif isinstance(given, dict) and all(len(str(label)) == 1 for label in given):
        labelled = list(given.items())
    elif isinstance(given, list) and all(isinstance(each, dict) and {"label", "text"} <= each.keys() for each in given):
        labelled = [(each["label"], each["text"]) for each in given]
    elif isinstance(given, str):
        return _storable(given)
    elif isinstance(given, list) and all(map(_is_given, given)):
        if all(re.match(r"\(?[A-Za-z] ?[.):]", str(each)) for each in given):  # They have their letters.
            return _storable("\n".join(given))
        labelled = list(zip(ascii_uppercase if len(given) <= 26 else count(1), given, strict=False))
    return _storable("\n".join(f"{label}. {text}" for label, text in labelled))


def _are_choices(fields: dict[str, Any], keys: tuple[str, ...]) -> bool:
    """Just two columns named A and B are as likely two models' answers."""
    return all(_is_given(fields.get(key)) for key in keys[: 3 if keys[0] == "a" else 2])


def _is_given(choice: Any) -> bool:
    return isinstance(choice, str | int | float) and choice != ""


def as_prompt(row: Any, where: str, column: str | None = None) -> Prompt:
    """From a text, or from a row. `where` names it in an error, and `column` is the key that holds the prompt."""
    if isinstance(row, Prompt):
        return row
    if size_of(row)[0] > MAX_VALUES_A_ROW:
        raise too_much(where, f"{MAX_VALUES_A_ROW:,} values", "No prompt has so many.")
    fields = fields_of(row)
    key = next((key for key in ([column] if column else PROMPT_KEYS) if fields.get(key)), None)
    if key is None:
        wanted = f"{format_value(column)} must" if column else "One of prompt, messages or turns must"
        found = join_truncated([format_value(key) for key in fields], 12) or "nothing"
        raise InputError(f"{where}: no prompt. {wanted} have text; the row has {found}.")

    turns = fields[key] if isinstance(fields[key], list) else [fields[key]]
    if any(isinstance(turn, dict) for turn in turns):
        messages, later = [_message(turn, where) for turn in turns], []
    else:
        first, *later = (_text(turn, where) for turn in turns)
        passages = [_text(fields[name], where) for name in PASSAGE_KEYS if fields.get(name) and name != key]
        text = "\n\n".join([first, *passages])
        if (choices := _choices(fields)) and key not in CHOICE_KEYS:
            text += f"\n\n{choices}"
        messages = [{"role": "user", "content": text}]
    system = next((_text(fields[name], where) for name in SYSTEM_KEYS if fields.get(name) and name != key), None)
    if system and messages[0] != {"role": "system", "content": system}:
        messages.insert(0, {"role": "system", "content": system})

    answer = None
    while messages and messages[-1]["role"] == "assistant":
        answer = messages.pop()["content"] or None
    if not messages or messages[-1]["role"] == "system" or not messages[-1]["content"].strip():
        raise InputError(f"{where}: the conversation has no user turn to answer.")
    if any(str(message["content"]).startswith(SPEED_BENCH_PLACEHOLDER) for message in messages):
        raise InputError(f"{where}: it is a placeholder, because SPEED-Bench's prepare step was not run.")
    return Prompt(
        messages=messages, category=_category(fields), answer=answer, tools=_tools(fields, where), later_turns=later
    )


def _category(fields: dict[str, Any]) -> str:
    names = (str(fields[key]).strip() for key in CATEGORY_KEYS if fields.get(key) is not None)
    return _storable(next(filter(None, names), NO_CATEGORY))


def _tools(fields: dict[str, Any], where: str) -> list[dict[str, Any]] | None:
    if isinstance(functions := fields.get("functions"), list) and not fields.get("tools"):  # OpenAI's earlier form.
        return _objects([{"type": "function", "function": each} for each in functions], "functions", where) or None
    return _objects(fields.get("tools") or [], "tools", where) or None


def _objects(value: Any, name: str, where: str) -> list[dict[str, Any]]:
    """Tables and Parquet files often hold such a list as JSON text."""
    found = parse_json(value, f"{where}: {name}")[0] if isinstance(value, str) else value
    if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
        raise InputError(f"{where}: {name} is {format_value(value, 60)}, but must be a list of objects.")
    return list(json.loads(_storable(json.dumps(found, ensure_ascii=False, default=str))))


def _message(turn: Any, where: str) -> Message:
    fields = fields_of(turn)
    role = ROLES.get(str(fields.get("role", fields.get("from"))).strip().lower())
    if role is None:
        raise InputError(f"{where}: {format_value(turn, 80)} is not a system, user, assistant or tool turn.")
    content, calls = fields.get("content", fields.get("value")), fields.get("tool_calls")
    if not calls and fields.get("function_call"):
        calls = [{"id": "call", "type": "function", "function": fields["function_call"]}]
    if role == "assistant" and content is None and not calls:
        return OWN_ANSWER
    message: Message = {"role": role, "content": "" if calls and content is None else _text(content, where)}
    message |= {
        key: _text(fields[key], where) for key in ("name", "tool_call_id", "reasoning_content") if fields.get(key)
    }
    return message | ({"tool_calls": _objects(calls, "tool_calls", where)} if calls else {})


def _text(content: Any, where: str) -> str:
    if isinstance(content, list):
        content = "".join(part["text"] if _is_text_part(part) else _text(part, where) for part in content)
    if not isinstance(content, str):
        raise InputError(f"{where}: {format_value(content, 80)} is not text.")
    return _storable(content)


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _storable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()
