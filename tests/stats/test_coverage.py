"""Every interval against a known truth, by seeded simulation."""

import heapq
import random
from statistics import fmean

import pytest

from dflash_core.benchmark.summary import lengths, summarise
from dflash_core.benchmark.verdict import by_concurrency, rank_settings
from dflash_core.runs.records import Acceptance, Record, Variant
from dflash_core.stats.intervals import difference_of_ratios

TRIALS, DRAFTS = 1000, 7
STEP_S, PLAIN_STEP_S = 0.03, 0.02
CHANCES = (0.5, 0.85)
"""Each prompt has its own chance that a draft is accepted, between these."""


def answer(chance, skill, steps):
    """The drafts that each step accepts."""
    return [next((i for i in range(DRAFTS) if chance.random() > skill), DRAFTS) for _ in range(steps)]


def timed(variant, prompt, tokens, seconds, acceptance=None):
    values = {"category": "all", "prompt_tokens": 9, "ttft_s": 0, "new_tokens": tokens, "total_s": seconds}
    return Record.model_construct(variant=variant, prompt=prompt, acceptance=acceptance, **values)


def simulated_run(chance, prompts, drafts=(DRAFTS,), slowdowns=(1,)):
    records = []
    for prompt in range(prompts):
        skill, steps = chance.uniform(*CHANCES), chance.randint(10, 40)
        for label, slowdown in zip(drafts, slowdowns, strict=True):
            accepted = answer(chance, skill, steps)
            tokens, seconds = steps + sum(accepted), steps * STEP_S * slowdown * chance.gauss(1, 0.05)
            counts = Acceptance.of_steps(accepted, DRAFTS * steps, DRAFTS)
            records.append(timed(Variant(method="dflash", drafts=label), prompt, tokens, seconds, counts))
        records.append(timed(Variant(), prompt, tokens, tokens * PLAIN_STEP_S * chance.gauss(1, 0.05)))
    return records


def covers(estimates, truth):
    """Among those that are shown, which most must be."""
    shown = [estimate for estimate in estimates if estimate.margin is not None]
    assert len(shown) > 0.9 * len(estimates)
    return fmean(estimate.low <= truth <= estimate.high for estimate in shown)


@pytest.mark.parametrize("prompts", [5, 8, 25])
def test_every_figures_interval_covers_the_truth(prompts):
    chance, (low, high) = random.Random(0), CHANCES
    length = sum((high ** (k + 1) - low ** (k + 1)) / (k + 1) for k in range(DRAFTS + 1)) / (high - low)
    truths = {"acceptance_length": length, "acceptance_rate": (length - 1) / DRAFTS, "tokens_per_s": length / STEP_S}
    truths["speedup"] = length * PLAIN_STEP_S / STEP_S
    found = [summarise(simulated_run(chance, prompts), compare_outputs=False)[0] for _ in range(TRIALS)]
    for name, truth in truths.items():
        assert 0.92 <= covers([getattr(summary, name) for summary in found], truth) <= 0.98, name


def served(chance, prompts, at_once, shared_noise):
    """A server whose requests get 50 tokens/s each. `shared_noise` slows or speeds all that are open together."""
    free, records, luck = [0.0] * at_once, [], {}
    for prompt in range(prompts):
        started, tokens = heapq.heappop(free), chance.randint(20, 128)
        shared = luck.setdefault(int(started / 0.75), chance.gauss(0, shared_noise))
        seconds = tokens / 50 * (1 + shared + chance.gauss(0, 0.15))
        heapq.heappush(free, started + seconds)
        records.append(timed(Variant(concurrency=at_once), prompt, tokens, seconds))
    return summarise(records)[0].tokens_per_s


@pytest.mark.parametrize("shared_noise", [0, 0.05])
@pytest.mark.parametrize(("at_once", "prompts"), [(1, 25), (4, 25), (16, 80), (16, 200)])
def test_tokens_per_s_under_load_is_the_steady_states(at_once, prompts, shared_noise):
    chance = random.Random(0)
    found = [served(chance, prompts, at_once, shared_noise) for _ in range(TRIALS)]
    assert fmean(estimate.value for estimate in found) == pytest.approx(50 * at_once, rel=0.01)
    assert 0.92 <= covers(found, 50 * at_once) <= 0.98


def test_too_few_requests_for_the_load_give_the_value_and_no_interval():
    estimate = served(random.Random(0), 25, 16, 0)
    assert (estimate.value, estimate.margin) == (pytest.approx(800, rel=0.1), None)


def test_no_interval_leaves_its_range():
    chance, hidden = random.Random(0), 0
    for _ in range(300):
        records = []
        for prompt in range(chance.randint(2, 6)):
            accepted = answer(chance, chance.choice([0.02, 0.98]), chance.randint(1, 30))
            counts = Acceptance.of_steps(accepted, DRAFTS * len(accepted), DRAFTS)
            records.append(
                timed(Variant(method="dflash"), prompt, len(accepted) + sum(accepted), len(accepted), counts)
            )
        (summary,) = summarise(records)
        for name, least, most in (("acceptance_rate", 0, 1), ("acceptance_length", 1, 8), ("tokens_per_s", 0, 99)):
            estimate = getattr(summary, name)
            assert estimate.margin is None or least <= estimate.low <= estimate.high <= most
            hidden += estimate.margin is None and len(records) >= 5
    assert hidden > 100


def test_a_paired_lead_covers_the_truth_and_calls_equals_clear_at_most_rarely():
    chance, clear, differences = random.Random(0), 0, []
    for _ in range(TRIALS):
        records = simulated_run(chance, 12, drafts=(3, 7), slowdowns=(1, 1))
        clear += rank_settings(summarise(records, compare_outputs=False)[:2], records).is_clear
        differences.append(difference_of_ratios(lengths(records[0::3]), lengths(records[1::3])))
    assert 0.02 < clear / TRIALS < 0.07
    assert 0.92 <= covers(differences, 0) <= 0.98


def test_a_variant_that_is_5_percent_faster_on_every_prompt_is_clearly_faster():
    chance = random.Random(0)
    records = simulated_run(chance, 25)
    faster = Variant(method="dflash", drafts=3)
    records += [
        r.model_copy(update={"variant": faster, "total_s": r.total_s / chance.gauss(1.05, 0.01)}) for r in records[::2]
    ]
    (settings,) = by_concurrency(summarise(records, compare_outputs=False))
    ranking = rank_settings(settings, records)
    assert ranking.best.speedup.margin > 0.1 * ranking.best.speedup.value  # The prompts differ by far more.
    assert (ranking.best.variant, ranking.is_clear) == (faster, True)
    assert ranking.runner_up.lead.value == pytest.approx(1.05, abs=0.01)
