"""Our rules against the real loaders of the pinned vLLM and SGLang, on sound drafters with one thing changed."""

import os
from collections import Counter

import pytest

from dflash_core.errors import InputError
from dflash_core.finding import errors
from dflash_core.review.answer_findings import findings_in
from dflash_core.review.review import review_config, reviewed
from dflash_core.review.verdict import State, verdicts
from tests.support.asking import answers_to
from tests.support.mutations import mutations, sound_cases

pytestmark = pytest.mark.engines

COUNT = None if os.environ.get("TEST_ALL_MUTATIONS") else 360
MOST_UNKNOWN = 0.15
RIGHT, OTHER_SETTINGS, FAILS, UNKNOWN = "loads rightly", "loads with other settings", "fails", "unknown"


def outcome_on(engine, pair, answer):
    """From the engine's answer alone."""
    if answer.unknown_because:
        return UNKNOWN
    found = list(findings_in(reviewed(pair), engine, answer))
    if faults := errors(found):
        return OTHER_SETTINGS if all("but the config means" in each.message for each in faults) else FAILS
    return UNKNOWN if any(each.unknown_to for each in found) else RIGHT


def is_contradicted(verdict, outcome):
    if verdict.state is State.LOADS:
        return outcome == FAILS or (outcome == OTHER_SETTINGS and verdict.severity is None)
    return verdict.state is State.FAILS and outcome == RIGHT


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_no_verdict_of_our_rules_is_contradicted(engine, demo_target, tmp_path):
    sound = [each for each in sound_cases(demo_target) if engine == "vllm" or "speculators" not in each.name]
    cases, pairs, by_rules, refused = [], [], [], 0
    for place, case in enumerate([*sound, *mutations(sound, COUNT, seed=1)]):
        try:
            pair = case.pair(tmp_path / str(place), demo_target)
            by_rules.append(next(each for each in verdicts(review_config(pair)) if each.engine == engine))
        except InputError:  # It is not taken for a drafter at all, so it gets no verdict.
            refused += 1
            continue
        cases.append(case)
        pairs.append(pair)

    answers = answers_to(pairs, engine, tmp_path)

    outcomes = [outcome_on(engine, pair, answer) for pair, answer in zip(pairs, answers, strict=True)]
    table = Counter((verdict.state.value, outcome) for verdict, outcome in zip(by_rules, outcomes, strict=True))
    print(f"{engine}: {len(cases) - len(sound)} mutations judged, {refused} refused as input")
    print(*(f"  rules say {rules}, engine {real}: {count}" for (rules, real), count in sorted(table.items())), sep="\n")
    contradicted = [
        f"{case.name}: we say {verdict.summary!r}, but it {outcome}. {answer.error or ''}"[:330]
        for case, verdict, outcome, answer in zip(cases, by_rules, outcomes, answers, strict=True)
        if is_contradicted(verdict, outcome)
    ]
    assert not contradicted, "\n".join(contradicted)
    assert outcomes[: len(sound)] == [RIGHT] * len(sound) and len(cases) - len(sound) >= 300
    assert all(verdict.state is State.LOADS for verdict in by_rules[: len(sound)])
    assert sum(verdict.state is State.UNKNOWN for verdict in by_rules) / len(cases) < MOST_UNKNOWN
    assert outcomes.count(UNKNOWN) / len(cases) < MOST_UNKNOWN
