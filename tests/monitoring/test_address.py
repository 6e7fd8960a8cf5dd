"""From readings to counts, in the text that each engine's source writes. tests/engines/ has the real servers."""

import pytest

from dflash_core.monitoring.address import Address
from dflash_core.monitoring.counts import NOTHING, pooled
from dflash_core.monitoring.reading import parsed


def vllm(steps, accepted, engine=0, started=None, model="m", running=2):
    labels = f'engine="{engine}",model_name="{model}"'
    values = {"generation_tokens_total": steps + accepted, "num_requests_running": running}
    values |= {
        f"spec_decode_num_{n}_total": v
        for n, v in (("drafts", steps), ("draft_tokens", 4 * steps), ("accepted_tokens", accepted))
    }
    start = f"process_start_time_seconds {started}\n" if started else ""
    return start + "".join(f"vllm:{name}{{{labels}}} {value:e}\n" for name, value in values.items())


class Watched:
    """None stands for a reading that failed. They are ten seconds apart, from the time 1000."""

    def __init__(self, *texts):
        self.address, self.points, self.events = Address("url", 10), [], []
        for number, text in enumerate(texts):
            if text is None:
                self.address.missed()
                continue
            update = self.address.update(parsed(text), 1000 + 10 * number)
            self.points = [each for each in self.points if each not in update.retracted] + update.points
            self.events += update.events
        self.total = sum((point.counts for point in self.points), NOTHING)


@pytest.mark.parametrize(
    "between",
    [
        [vllm(90, 90, started=1015)],
        [None, vllm(90, 90, started=5000)],
        [vllm(0, 0), vllm(90, 90)],
    ],
    ids=["by its start time", "after being away", "by a reset"],
)
def test_what_a_restarted_server_has_counted_is_added_and_gives_no_speed(between):
    started = None if len(between) == 2 and between[0] else 1
    watched = Watched(vllm(100, 200, started=started), vllm(110, 220, started=started), *between)
    assert (watched.total.steps, watched.total.accepted) == (100, 110) and "restarted" in watched.events[0]
    assert watched.points[2].counts.tokens_per_s is None and watched.points[1].counts.tokens_per_s == 3


def test_engines_behind_one_address_are_replicas_and_one_may_restart_alone():
    watched = Watched(
        vllm(100, 100) + vllm(500, 900, 1), vllm(110, 130) + vllm(520, 920, 1), vllm(2, 2) + vllm(530, 930, 1)
    )
    latest = {point.replica: point.counts for point in watched.points[2:4]}
    assert {name: each.acceptance_length for name, each in latest.items()} == {"url (engine 0)": 4, "url (engine 1)": 2}
    both = pooled(list(latest.values()))
    assert (both.acceptance_length, both.tokens_per_s, both.requests_at_once) == (pytest.approx(8 / 3), 8, 4)
    assert watched.total.steps == 10 + 20 + 2 + 10


def test_idle_time_and_a_server_without_speculation_have_a_speed_and_no_acceptance():
    idle = Watched(vllm(5, 5, running=0), vllm(5, 5, running=0))
    plain = Watched(*(f"vllm:generation_tokens_total {count}\n" for count in (0, 300)))
    assert [(each.address.state, each.total.tokens_per_s, each.total.acceptance_length) for each in (idle, plain)] == [
        ("idle", 0, None),
        ("not speculating", 30, None),
    ]
    assert plain.total.requests_at_once is None


def test_sglang_has_no_rate_and_its_ranks_and_priorities_are_not_added_up():
    gauge = "".join(
        f'sglang:num_running_reqs{{dp_rank="{d}",tp_rank="{t}",priority="{p}"}} 3\n'
        for d, t, p in ("00 ", "01 ", "001", "10 ")
    ).replace('" "', '""')
    counters = 'sglang:generation_tokens_total{is_streaming="true"} 30\n'
    counters += 'sglang:generation_tokens_total{is_streaming="false"} 12\n'
    total = Watched(gauge, f"{gauge}{counters}sglang:num_requests_total 2\nsglang:spec_verify_calls_total 10\n").total
    assert (total.acceptance_length, total.acceptance_rate, total.by_position, total.requests_at_once) == (
        4,
        None,
        [],
        6,
    )


@pytest.mark.parametrize("has_start_times", [True, False])
@pytest.mark.parametrize("first", [0, 1])
def test_changing_replicas_are_named_and_their_counters_never_mixed(has_start_times, first):
    def reading(number):
        steps, accepted = ((1000, 5000), (800, 900))[number % 2]
        return vllm(steps + 5 * number, accepted + 10 * number, started=has_start_times and 9000 + number % 2)

    watched = Watched(*map(reading, range(first, 12)))
    assert watched.address.state == "changing replicas" and sum("load balancer" in each for each in watched.events) == 1
    assert (watched.total.acceptance_length, watched.total.tokens_per_s) == (3 if has_start_times else None, None)


def test_a_swapped_model_and_impossible_counts_are_said():
    watched = Watched(vllm(1, 1), vllm(2, 90, model="other"))
    assert (
        watched.total.steps == 0
        and ["now serves other" in watched.events[0], "impossible" in watched.events[1]] == [True] * 2
    )
