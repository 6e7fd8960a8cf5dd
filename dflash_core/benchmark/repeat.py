"""The command that repeats a benchmark, with the two files that it needs."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path

from dflash_core.benchmark.facts import checkpoints_of, content_ids
from dflash_core.benchmark.request import BenchRequest
from dflash_core.checkpoint.files import Progress
from dflash_core.errors import InputError
from dflash_core.formatting import join_truncated, plural
from dflash_core.parsing.jsonfile import to_text
from dflash_core.runs.contender import open_contenders
from dflash_core.runs.options import label_and_flag
from dflash_core.runs.request import TraceSource


def bench_words(request: BenchRequest) -> list[str]:
    """The start of a `bench` command for these contenders."""
    first, *others = [each.drafter for each in request.contenders if each.drafter] or [""]
    words = ["bench", *filter(None, [first]), *(word for each in others for word in ("--rank-with", each))]
    if not all(each.drafter for each in request.contenders):
        words += ["--method", ",".join(dict.fromkeys(each.method for each in request.contenders))]
    return words


def repeating_command(start: list[str], request: BenchRequest, folder: Path) -> str:
    """`start` names the command and the contenders. Writes the run's prompts and first config into `folder`."""
    rows = [
        {"messages": prompt.conversation, "category": prompt.category, "tools": prompt.tools}
        for prompt in request.prompts
    ]
    (folder / "prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    is_stored = request.trace_source is TraceSource.STORED  # Those states bring their own prompts.
    prompts = ["--limit", str(len(rows))] if is_stored else ["--prompts", str(folder / "prompts.jsonl")]
    words = ["dflash-lens", *start, *prompts]
    if request.first_drafter and request.first_drafter.config is not None:
        (folder / "config.json").write_text(to_text(request.first_drafter.config))
        words += ["--config", str(folder / "config.json")]
    options = request.model_dump(mode="json", exclude_defaults=True, exclude={"contenders", "prompts"})
    options |= options.pop("sampling", {}) | options.pop("server", {})
    for name, value in options.items():
        words.append(label_and_flag(f"no_{name}" if value is False else name)[1])
        if not isinstance(value, bool):
            words.append(",".join(map(str, value)) if isinstance(value, list) else str(value))
    return shlex.join(words)


def require_same_content(request: BenchRequest, expected: Sequence[str], progress: Progress) -> None:
    """`expected` is what an earlier run recorded of its target and its drafters."""
    contenders = [] if request.url else open_contenders(request)
    if not contenders or len(checkpoints_of(contenders)) != len(expected):
        raise InputError(f"--expect-content names {plural(len(expected), 'model')}, which is not what this run has.")
    found = zip(checkpoints_of(contenders), content_ids(contenders, progress), expected, strict=True)
    if changed := [checkpoint.location for checkpoint, now, before in found if now != before]:
        raise InputError(
            f"The files of {join_truncated(changed)} have changed since the run that this command repeats. To measure "
            "them as they are now, leave --expect-content out."
        )
