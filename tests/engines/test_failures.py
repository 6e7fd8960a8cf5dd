"""Servers that stay up but fail requests, never finish, or give figures that cannot be."""

import csv
import io
import time
from contextlib import suppress
from email.utils import formatdate

import pytest

from dflash_core.benchmark import report
from dflash_core.engines.server.retries import TryAgainError
from dflash_core.kinds import load_results
from dflash_core.spreadsheet import to_csv
from dflash_core.store import runs
from dflash_core.store.run_record import Status
from scripts.dashboard import eventually
from tests.support.engine import VLLM_FIGURES, running
from tests.support.jobs import attached, measured, start_benchmark, stop_job

pytestmark = pytest.mark.usefixtures("cold_workers")


def whole_answer(text="a", finish_reason="stop", tokens=10, **last):
    def answer(handler):
        handler.answer(200)
        handler.event({"choices": [{"delta": {"content": text}, "finish_reason": finish_reason}]})
        handler.event({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": tokens}} | last)
        return handler.event("[DONE]")

    return answer


def endless(data):
    def answer(handler):
        handler.answer(200)
        with suppress(OSError):
            while True:
                handler.wfile.write(data)
                time.sleep(0.01)
        return True

    return answer


def test_a_429_and_a_500_are_retried_and_counted_apart_from_the_timings(lens):
    asked = {}

    def fault(handler, number):
        asked[number] = time.monotonic()
        if number == 3:
            return handler.answer(429, {"error": "Slow down"}, **{"Retry-After": "2"})
        return number == 5 and handler.answer(500)

    with running(fault=fault) as stub:
        outcome = lens("bench", "--engine", "vllm", "--url", stub.url, "--limit", 4, "--json")
    (failures,), (summary,) = outcome.json["failures"], outcome.json["variants"]
    assert (outcome.status, summary["requests"], failures["attempts"], failures["prompts"]) == (0, 4, 2, 0)
    assert "2 requests failed" in outcome.err and "429: Slow down" in failures["first_cause"]
    assert asked[4] - asked[3] >= 2
    earlier, retried = load_results(1).records[:2]
    assert retried.started_s - (earlier.started_s + earlier.total_s) >= 2  # Its clock began after the pause.


def test_retry_after_may_be_a_date_or_nonsense():
    assert 25 < TryAgainError("", formatdate(time.time() + 30, usegmt=True)).pause_s <= 30
    assert TryAgainError("", "soon").pause_s == 0


def test_a_prompt_that_always_fails_is_left_out():
    def fault(handler, number):
        return handler.stub.bodies[number - 1]["messages"][0]["content"] == "Question 2" and handler.answer(503)

    with running(fault=fault) as stub:
        results = measured(attached(stub))
    (failures,) = results.failures.values()
    assert (results.run.status, [record.prompt for record in results.records]) == (Status.FINISHED, [0, 1, 3])
    assert (failures.attempts, failures.prompts) == (4, 1)


@pytest.mark.parametrize(("pause", "requests", "cause"), [("0", 14, "Too many"), ("3600", 3, "the limit is 120")])
def test_retries_have_a_bound(pause, requests, cause):
    with running(fault=lambda h, number: number > 2 and h.answer(500, "It broke", **{"Retry-After": pause})) as stub:
        results = measured(attached(stub, 100))
    assert (results.run.status, len(results.records), len(stub.bodies)) == (Status.FAILED, 1, requests)
    assert cause in results.run.error and "answered 500: It broke" in results.run.error


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (whole_answer(finish_reason="abort"), "finish_reason: abort"),
        (whole_answer("", tokens=1), "empty answer"),
        (whole_answer(tokens=10**6), "impossible usage"),
    ],
)
def test_a_useless_answer_is_no_result(answer, cause):
    with running(fault=lambda handler, number: number == 3 and answer(handler)) as stub:
        results = measured(attached(stub))
    assert (results.run.status, [record.prompt for record in results.records]) == (Status.FINISHED, [0, 2, 3])
    assert cause in results.failure_notes[0] and "1 prompt unanswered" in results.failure_notes[0]


def test_a_run_of_empty_answers_fails():
    with running(fault=lambda handler, _: whole_answer("", tokens=0)(handler)) as stub:
        results = measured(attached(stub))
    assert (results.run.status, results.records, "empty answer" in results.run.error) == (Status.FAILED, [], True)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b": ping\n\n", "no token for 2 s"),
        (b'data: {"choices": [{"delta": {}}]}\n\n', "no token for 2 s"),
        (b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n', "ignores max_tokens"),
    ],
)
def test_an_endless_stream_is_ended(data, cause):
    with running(fault=lambda handler, number: number == 3 and endless(data)(handler)) as stub:
        results = measured(attached(stub, timeout_s=2))
    assert (results.run.status, len(results.records), cause in results.run.error) == (Status.FAILED, 1, True)


def test_impossible_counters_give_no_acceptance():
    def inflate(handler, _):
        handler.stub.counters["spec_decode_num_accepted_tokens_total{}"] += 74

    with running(per_request=False, fault=inflate) as stub:
        results = measured(attached(stub))
    assert (results.best.acceptance_rate, results.best.acceptance_length) == (None, None)
    assert [("impossible" in remark) for remark in results.remarks] == [True]


@pytest.mark.parametrize("wrong", [{"num_draft_tokens": 2}, {"per_step_accepted": [4] * 50, "num_draft_tokens": 200}])
def test_impossible_figures_of_a_request_leave_only_its_timings(wrong):
    answer = whole_answer(metrics={"speculative_decoding": VLLM_FIGURES | wrong})
    with running(fault=lambda handler, number: number == 3 and answer(handler)) as stub:
        results = measured(attached(stub))
    assert (results.best.requests, results.best.acceptance_rate.value) == (4, 0.5)
    assert "impossible" in results.remarks[0]


def test_a_wait_on_a_silent_server_shows_as_one():
    with running(fault=lambda handler, number: number == 3 and endless(b"\n")(handler)) as stub:
        run_id = start_benchmark(attached(stub))
        eventually(lambda: f"Waiting for {stub.url}" in runs.load_run(run_id).progress_json, 60)
        stop_job(run_id)
    assert runs.load_run(run_id).status is Status.STOPPED


def test_https_to_an_http_server_names_that_cause():
    with running() as stub:
        error = measured(attached(stub, url=stub.url.replace("http", "https"))).run.error
    assert "does not speak https" in error and f"give {stub.url}" in error


def test_a_concurrency_that_is_given_twice_runs_once():
    with running() as fast, running(speculates=False) as plain:
        results = measured(attached(fast, baseline_url=plain.url, concurrencies=[1, 2, 2]))
    assert [(summary.variant.concurrency, summary.requests) for summary in results.summaries] == [(1, 4), (2, 4)] * 2


def test_a_run_measured_by_counters_exports_its_acceptance():
    with running(per_request=False) as stub:
        rows = csv.DictReader(io.StringIO(to_csv(report.request_rows(measured(attached(stub))))))
    assert {(r["accepted"], r["pooled_acceptance_length"], r["pooled_acceptance_rate"]) for r in rows} == {
        ("", "3.0", "0.5")
    }
