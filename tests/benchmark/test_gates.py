"""Gates at their edges, on runs made by hand. test_content.py has them on real runs."""

import json
import math
from contextlib import nullcontext
from dataclasses import replace

import pytest

from dflash_core.benchmark.comparison import ComparedRun, paired_change, read_exported
from dflash_core.benchmark.facts import BenchFacts
from dflash_core.benchmark.gates import Gates, as_reference
from dflash_core.benchmark.likeness import Condition
from dflash_core.benchmark.summary import summarise
from dflash_core.checkpoint.files import no_progress
from dflash_core.errors import InputError
from dflash_core.pair.examples import DEMO_DRAFTER
from dflash_core.runs.records import Acceptance, Variant
from dflash_core.stats.intervals import Estimate
from tests.conftest import ROOT
from tests.support.jobs import asking, record
from tests.support.made_runs import named, passes, plain, request_of

FACTS = BenchFacts(served_model="model")


def run_of(*groups, **options):
    records = [each for group in groups for each in group]
    return ComparedRun("Run 1", request_of(records, **options), FACTS, records, summarise(records, False))


def at(*accepted, drafts=4, load=1):
    """A replayed prompt for each number, whose only step accepted so many drafts."""
    variant = Variant(method="dflash", drafts=drafts, concurrency=load)
    return [record(prompt, [count], None, variant) for prompt, count in enumerate(accepted)]


def dropped(now, before, percent=25, allowed=()):
    (result,) = Gates(None, before, percent, frozenset(allowed)).results(now)
    return result


@pytest.mark.parametrize(("least", "passes_it"), [(2.9, True), (3, True), (3.01, False)])
def test_the_minimum_is_met_at_its_very_value(least, passes_it):
    (result,) = Gates(least).results(run_of(at(*[2] * 5), plain()))
    assert (result.passed, result.value, result.limit) == (passes_it, 3, least)
    assert result.message == f"Acceptance length is 3.00 ± 0.00 (DFlash, 4 drafts), and must be at least {least:g}."


@pytest.mark.parametrize(("least", "is_close"), [(1.9, False), (2, True), (4, True), (4.1, False)])
def test_a_limit_inside_the_interval_is_pointed_out(least, is_close):
    """The interval is from 1.99 to 4.01, and four prompts have none."""
    assert ("inside the interval" in Gates(least).results(run_of(at(1, 2, 2, 2, 3)))[0].message) == is_close
    assert "inside the interval" not in Gates(least).results(run_of(at(1, 2, 2, 3)))[0].message


def test_what_was_not_measured_fails():
    uncounted = [each.model_copy(update={"acceptance": None}) for each in passes("dflash", 4, 3, 1.0)]
    results = Gates(1, run_of(at(*[2] * 8)), 100).results(run_of(uncounted))
    assert [(each.passed, each.value) for each in results] == [(False, None)] * 2
    assert Gates().results(run_of(uncounted)) == []


@pytest.mark.parametrize("names", [("b", "a", "c"), ("", "", "")])
def test_no_other_contender_passes_in_the_first_ones_place(names):
    methods = ("dspark",) * 3 if names[0] else ("eagle3", "dflash", "mtp")
    first, *others = (
        named(name, passes(method, 4, n, None)) for name, method, n in zip(names, methods, (1, 3, 2), strict=True)
    )
    run = run_of(first, *others)
    run = replace(run, summaries=run.summaries[::-1])
    assert [(each.passed, each.value) for each in Gates(2.5).results(run)] == [(False, 2)]


def test_of_a_sweep_the_best_setting_is_judged():
    assert Gates(4).results(run_of(at(*[1] * 5, drafts=1), at(*[3] * 5)))[0].value == 4


@pytest.mark.parametrize(("percent", "passes_it"), [(24.9999, False), (25, True), (26, True)])
def test_a_drop_may_equal_its_limit(percent, passes_it):
    result = dropped(run_of(at(*[2] * 5)), run_of(at(*[3] * 5)), percent)
    assert (result.passed, result.value, result.limit) == (passes_it, 25, percent)
    assert result.message == (
        "On 5 prompts in common, acceptance length is 3.00 (DFlash, 4 drafts) against 4.00 in Run 1 (DFlash, 4 "
        f"drafts): -25.0% ± 0.0%. The drop may be at most {percent:g}%."
    )


def test_rounding_fails_no_drop_and_a_gain_is_a_negative_one():
    assert dropped(run_of(at(2, 2, 2, 2, 1)), run_of(at(*[3] * 5)), 30).passed
    gain = dropped(run_of(at(4, 4, 4, 4, 3)), run_of(at(1, 1, 1, 1, 0)), 0)
    assert gain.value == pytest.approx(-500 / 3) and "is 4.80 (DFlash, 4 drafts) against 1.80" in gain.message


@pytest.mark.parametrize(("percent", "is_close"), [(-0.2, False), (0, True), (50.1, True), (50.2, False)])
def test_a_drop_near_its_limit_is_pointed_out(percent, is_close):
    """It is 25% ± 25.16%."""
    assert (
        "inside the interval" in dropped(run_of(at(1, 2, 2, 2, 3)), run_of(at(*[3] * 5)), percent).message
    ) == is_close


def test_prompts_are_paired_by_their_text():
    before = run_of(at(4, 3, 2, 1, 0, 4), prompts=asking(*"43210x"))
    assert paired_change(run_of(at(0, 1, 2, 3, 4)), before).change == Estimate(0, 0)
    few = run_of(at(0, 1, 2, 3))
    assert paired_change(few, before).text.endswith("+0.0%, with too few prompts for an interval.")
    assert (dropped(few, before).passed, paired_change(few, run_of(at(1), prompts=asking("y")))) == (False, None)


def test_the_settings_that_both_have_are_compared():
    now = run_of(at(*[1] * 5, drafts=1), at(*[2] * 5, drafts=3), at(*[4] * 5, drafts=7), at(*[3] * 5, drafts=3, load=2))
    before = run_of(at(*[1] * 5, drafts=1), at(*[3] * 5, drafts=3), at(*[4] * 5, drafts=5))
    assert dropped(now, before).value == 25


def test_a_difference_fails_unless_it_is_meant():
    now, before = run_of(at(*[3] * 5, drafts=3)), run_of(at(*[3] * 5))
    refused, meant = dropped(now, before), dropped(now, before, allowed=[Condition.DRAFTS])
    assert not refused.passed and refused.message.endswith("give --allow-difference drafts.")
    assert meant.passed and "The runs differ in drafts (3 against 4)" in meant.message


def test_a_setting_that_differs_as_it_is_meant_to_is_preferred():
    tree = [
        each.model_copy(update={"variant": each.variant.model_copy(update={"tree_budget": 9})}) for each in at(*[4] * 5)
    ]
    assert dropped(run_of(at(*[3] * 5)), run_of(at(*[3] * 5, drafts=3), tree), 0, [Condition.DRAFTS]).passed


@pytest.mark.parametrize("survived", [[], [1] * 4])
def test_a_running_servers_draft_length_is_taken_from_its_counts(survived):
    counts = Acceptance(steps=1, drafted=0 if survived else 4, accepted=4, survived=survived)
    now = run_of([each.model_copy(update={"acceptance": counts}) for each in at(*[4] * 5, drafts=0)])
    assert "drafts (4 against 3)" in dropped(now, run_of(at(*[3] * 5, drafts=3))).message


@pytest.mark.parametrize(
    ("least", "has_reference", "percent", "cause"),
    [
        (1, False, None, None),
        (0.99, False, None, "at least 1"),
        (math.inf, False, None, "at least 1"),
        (2, True, 0, None),
        (None, True, 100, None),
        (None, True, -0.1, "from 0 to 100"),
        (None, True, 100.1, "from 0 to 100"),
        (None, True, None, "go together"),
        (None, False, 5, "go together"),
    ],
)
def test_a_gate_that_cannot_work_is_refused_before_the_run(least, has_reference, percent, cause):
    run = run_of(at(*[3] * 5))
    with pytest.raises(InputError, match=cause) if cause else nullcontext():
        assert Gates(least, run if has_reference else None, percent).require_usable(run.request, no_progress) is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prompts": asking(*"0123x")}, "has 4 of these prompts"),
        ({"prompts": asking(*"vwxyz")}, "has none of these prompts"),
        ({"thinking": True}, "differ in thinking"),
        ({"contenders": [{"method": "mtp"}, {"method": "dflash"}]}, "differ in method"),
    ],
)
def test_so_is_a_reference_of_other_work(options, cause):
    with pytest.raises(InputError, match=cause):
        Gates(None, run_of(at(*[3] * 6)), 5).require_usable(request_of(at(*[3] * 5), **options), no_progress)


@pytest.mark.parametrize(
    ("stored", "own", "name", "found"),
    [
        ({"": "dspark"}, "mtp", None, None),
        ({"a": "dspark", "m": "mtp"}, "dflash", None, "a"),
        ({"a": "dspark", "m": "mtp", "n": "ngram"}, "mtp", None, "m"),
        ({"a": "dspark", "m": "mtp", "n": "ngram"}, "ngram", None, "n"),
        ({"a": "dflash", "b": "dflash"}, "dflash", None, InputError),
        ({"a": "dflash", "m": "mtp"}, "ngram", None, InputError),
        ({"run-1": "dflash", "run-10": "dflash", "a": "mtp"}, "dflash", "run-1", "run-1"),
        ({"run-1": "dflash", "run-10": "dflash"}, "dflash", "N-10", "run-10"),
        ({"run-1": "dflash", "run-10": "dflash"}, "dflash", "run", InputError),
        ({"a": "dflash"}, "dflash", "b", InputError),
    ],
)
def test_the_reference_is_the_named_contender_or_the_only_one_of_its_kind(stored, own, name, found):
    run = run_of(*(named(each, passes(method, 4, 3, None)) for each, method in stored.items()), plain())
    with pytest.raises(InputError, match="--against-contender") if found is InputError else nullcontext():
        assert (
            as_reference(run, request_of([*passes(own, 4, 3, None), *passes("eagle3", 4, 3, None)]), name).contender
            == found
        )


def exported(path, records, copies=1):
    run = {"request": request_of(at(1, 1)).model_dump(), "records": [each.model_dump() for each in records]}
    path.write_text(json.dumps([run] * copies))
    return path


def test_an_export_must_hold_one_sound_benchmark(tmp_path):
    path, (first, second) = tmp_path / "run.json", at(1, 3)
    assert read_exported(exported(path, [first, second])).best_setting.acceptance_length.value == 3
    for copies in (0, 2):
        with pytest.raises(InputError, match=f"holds {copies} runs"):
            read_exported(exported(path, [first], copies))
    for change, number in (
        ({"prompt": 2}, 3),
        ({"prompt": 5}, 6),
        ({"prompt": -1}, 0),
        ({"variant": Variant(method="other")}, 1),
        ({"acceptance": Acceptance(steps=1, drafted=1, accepted=2, survived=[])}, 1),
        ({"acceptance": Acceptance(steps=10**400, drafted=1, accepted=1, survived=[])}, 1),
    ):
        with pytest.raises(InputError, match=f"damaged record, for prompt {number}\\."):
            read_exported(exported(path, [first.model_copy(update=change)]))
    for text, place in (("{}", "request"), ("3", "its content"), ('{"request": {"rivals": 3}}', "request.prompts")):
        path.write_text(text)
        with pytest.raises(InputError, match=f"not an exported benchmark: {place} is missing"):
            read_exported(path)


def test_an_export_from_the_first_release_is_a_reference():
    run = read_exported(ROOT / "tests" / "released" / "run-1.json")
    assert run.request.subject == DEMO_DRAFTER and len(run.by_prompt(run.best_setting.variant)) == len(
        run.request.prompts
    )
    assert not run.best_setting.compared


def test_more_shared_prompts_than_are_needed_will_do():
    run = run_of(at(*[3] * 6))
    assert Gates(None, run, 5).require_usable(run.request, no_progress) is None


def test_a_lower_load_is_no_nearer_than_a_higher_one():
    assert dropped(run_of(at(*[4] * 5), at(*[2] * 5, load=2)), run_of(at(*[3] * 5, load=2))).value == 25
