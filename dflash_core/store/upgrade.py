"""What was stored or exported before data format 5, under today's keys."""

import json
import re
import shlex
import sqlite3
from typing import Any

_RENAMED_KEYS = {"estimate": "answers_from_file", "beside": "replay_run"}
_RENAMED_FLAGS = {
    "--estimate": "--answers-from-file",
    "--beside": "--replay-run",
    "--rival": "--rank-with",
    "--eagle3": "--rank-with",
}
_RENAMED_CHOICES = {
    "drafts": "bench_draft_lengths",
    "budgets": "bench_tree_budgets",
    "choice_loads": "choice_concurrencies",
}
_WITHOUT_A_FILE = ("mtp", "ngram")


def upgrade_runs(db: sqlite3.Connection) -> None:
    for (run_id,) in db.execute("SELECT id FROM runs").fetchall():
        kind, *texts = db.execute("SELECT kind, request, facts FROM runs WHERE id = ?", (run_id,)).fetchone()
        request, facts = map(json.loads, texts)
        request = upgraded_request(kind, request, facts)
        if facts.get("command"):
            facts["command"] = shlex.join(_RENAMED_FLAGS.get(word, word) for word in shlex.split(facts["command"]))
        if facts.get("calibration"):
            facts["calibration"]["answers_from_file"] = facts["calibration"].pop("is_estimate")
        if len(request.get("contenders", ())) > 1:
            facts.pop("best_figures", None)  # Only a cache. A list of runs then judges the records.
            if request.get("draft_lengths") and not request.get("tree_budgets"):  # As `choose` asked for them.
                kind = "choice"
        values = (kind, json.dumps(request), json.dumps(facts), run_id)
        db.execute("UPDATE runs SET kind = ?, request = ?, facts = ? WHERE id = ?", values)


def upgraded_request(kind: str, stored: dict[str, Any], facts: dict[str, Any]) -> dict[str, Any]:
    request = {_RENAMED_KEYS.get(key, key): value for key, value in stored.items()}
    drafter = request.pop("drafter", None)
    if kind == "weights":
        return request | {"checkpoint": drafter}
    if kind == "training":
        named = filter(None, [request.pop("reference", None)])
        return request | {"contenders": [{"method" if each in _WITHOUT_A_FILE else "drafter": each} for each in named]}
    own = {"drafter": drafter, "config": request.pop("config", None)}
    methods, eagle3 = request.pop("methods", ["dflash"]), request.pop("eagle3", None)
    configs = facts.get("ranked_configs", {})
    others = [{"drafter": each, "config": configs.get(each)} for each in request.pop("rivals", []) if each != drafter]
    if eagle3 and "eagle3" in methods and all(each["drafter"] != eagle3 for each in (own, *others)):
        others.append({"method": "eagle3", "drafter": eagle3, "config": configs.get(eagle3)})
    drafters = [own, *others] if own["config"] is not None else others
    contenders: list[dict[str, Any]] = []
    for method in methods:
        listed = drafters if drafters and method not in _WITHOUT_A_FILE else [{"method": method}]
        contenders += [each for each in listed if each not in contenders]
    return request | {"contenders": contenders}


def upgraded_choices(stored: dict[str, Any]) -> dict[str, Any]:
    """A browser tab's form values. The Benchmark form's keys had no prefix."""
    return {
        _RENAMED_CHOICES.get(key) or re.sub(r"^(?=count_|new_tokens$|concurrencies$)", "bench_", key): value
        for key, value in stored.items()
    }
