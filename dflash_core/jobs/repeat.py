"""The command that repeats a benchmark, with the two files that it needs."""

import json
import shlex
from pathlib import Path
from typing import Any

from dflash_core.parsing.jsonfile import to_text
from dflash_core.workload.request import BenchRequest, Sampling, ServerOptions

_RENAMED = {
    "draft_lengths": "drafts",
    "tree_budgets": "tree-budget",
    "concurrencies": "concurrency",
    "methods": "method",
    "gpus": "gpu",
    "timeout_s": "timeout",
}


def repeating_command(request: BenchRequest, folder: Path) -> str:
    """Writes the run's prompts and config into `folder`."""
    rows = [
        {"messages": prompt.conversation, "category": prompt.category, "tools": prompt.tools}
        for prompt in request.prompts
    ]
    (folder / "prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    words = ["dflash-lens", "bench", *filter(None, [request.drafter]), "--prompts", str(folder / "prompts.jsonl")]
    if request.config is not None:
        (folder / "config.json").write_text(to_text(request.config))
        words += ["--config", str(folder / "config.json")]
    apart = {"drafter", "config", "prompts", "thinking", "answers_from_file", "skip_memory_check", "sampling", "server"}
    options: dict[str, Any] = {}
    parts: list[Sampling | ServerOptions | BenchRequest] = [request, request.sampling, request.server]
    for part in parts:
        options |= part.model_dump(mode="json", exclude_defaults=True, exclude=apart, by_alias=False)
    for name, value in options.items():
        for item in value if isinstance(value, list) else [value]:
            words += [f"--{_RENAMED.get(name, name.replace('_', '-'))}", str(item)]
    if request.thinking is not None:
        words.append("--thinking" if request.thinking else "--no-thinking")
    return shlex.join(
        words
        + ["--answers-from-file"] * request.answers_from_file
        + ["--skip-memory-check"] * request.skip_memory_check
    )
