"""From the options that a user gave to a request, with errors that name the form's label and the command's flag."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from dflash_core.errors import InputError
from dflash_core.formatting import format_value

_SHOWN_AS = {
    "concurrencies": ("Requests at once", "--concurrency"),
    "concurrency": ("Requests at once", "--concurrency"),
    "context_lengths": ("Context lengths", "--context-lengths"),
    "draft_lengths": ("Draft lengths", "--drafts"),
    "drafts": ("Drafts a step", "--drafts"),
    "duration_s": ("Duration", "--duration"),
    "interval_s": ("Interval", "--interval"),
    "urls": ("The list of addresses", "--url"),
    "gpus": ("GPUs", "--gpu"),
    "kv_cache_dtype": ("KV cache dtype", "--kv-cache-dtype"),
    "max_batched_tokens": ("Tokens in a batch", "--max-batched-tokens"),
    "max_sequences": ("Request limit", "--max-sequences"),
    "memory_share": ("Share of GPU memory", "--memory-share"),
    "timeout_s": ("Timeout", "--timeout"),
    "tree_budgets": ("Tree budgets", "--tree-budget"),
}
"""The fields whose label or flag is not simply their name."""
_PLAINER = {
    "Input should": "must",
    "String should": "must",
    "List should": "must",
    "greater than or equal to": "at least",
    "less than or equal to": "at most",
}


def label_and_flag(field: str) -> tuple[str, str]:
    return _SHOWN_AS.get(field, (field.replace("_", " ").capitalize(), "--" + field.replace("_", "-")))


def given_options(options: dict[str, Any]) -> dict[str, Any]:
    """Drop the options that are None or an empty list, so that they take their defaults."""
    return {name: value for name, value in options.items() if value is not None and value != []}


Model = TypeVar("Model", bound=BaseModel)


def validated(model: type[Model], **values: Any) -> Model:
    """Build a request from what a user gave, with a plain message for a value out of range."""
    try:
        return model(**values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = next((part for part in reversed(error["loc"]) if isinstance(part, str)), None)
        rule = error["msg"].removeprefix("Value error, ")
        if name is None:
            raise InputError(rule) from None
        for wording, plainer in _PLAINER.items():
            rule = rule.replace(wording, plainer)
        label, flag = label_and_flag(name)
        raise InputError(f"{label} {rule}, not {format_value(error['input'], 60)}.", flag) from None
