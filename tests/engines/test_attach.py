"""Running servers, well and ill. These are stand-ins: test_demo_on_vllm.py has the real one."""

import time

import pytest

from dflash_core.errors import InputError
from dflash_core.runs.request import Sampling
from dflash_core.store.run_record import Status
from scripts.dashboard import free_port
from tests.support.engine import TEXT, VLLM_FIGURES, running
from tests.support.jobs import attached, measured, start_benchmark

pytestmark = pytest.mark.usefixtures("cold_workers")


@pytest.mark.parametrize("per_request", [True, False])
@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_acceptance_has_one_definition_and_tokens_are_counted_not_chunks(kind, per_request):
    with running(kind, per_request=per_request) as fast, running(kind, speculates=False) as plain:
        results = measured(attached(fast, baseline_url=plain.url + "/v1/"))
    main = results.best
    assert (main.requests, main.new_tokens, main.acceptance_length.value, main.identical_outputs) == (4, 40, 3, True)
    if per_request or kind == "vllm":
        assert (main.acceptance_rate.value, main.by_position) == (0.5, [1, 2 / 3, 1 / 3, 0])
    assert any("counters" in remark for remark in results.remarks) != per_request
    assert {record.text for record in results.records} == {TEXT}
    assert results.run.facts.engine_version.endswith("0.0-stub")
    assert not results.samples and results.run.facts.hardware is None
    assert len({body["cache_salt"] for body in fast.bodies}) == len(fast.bodies) == 5


def test_concurrency_sampling_and_thinking_reach_the_server():
    options = {"concurrencies": [1, 3], "sampling": Sampling(temperature=0.7, seed=5), "thinking": False}
    with running(delay_s=0.1) as stub:
        results = measured(attached(stub, 3, **options))
    assert [summary.variant.concurrency for summary in results.summaries] == [1, 3]
    assert stub.most_open == 3
    assert {(body["temperature"], body["seed"]) for body in stub.bodies} == {(0.7, 5), (0.7, 6), (0.7, 7)}
    assert stub.bodies[0]["chat_template_kwargs"] == {"enable_thinking": False}


FAULTS = {
    "before it was complete": lambda h: h.answer(200) and h.event({"choices": [{"delta": {"content": "a"}}]}),
    "dropped the connection": lambda h: h.answer(200, "data", **{"Content-Length": "999"}),
    "stalled": lambda h: h.answer(200) and not time.sleep(6),
    "needs an API key": lambda h: h.answer(401),
    "answered 400: It broke": lambda h: h.answer(400, {"error": {"message": "It broke"}}),
    "middle of an answer: Nested": lambda h: h.answer(200) and h.event({"error": {"message": "Nested"}}),
    "middle of an answer: Flat": lambda h: h.answer(200) and h.event({"object": "error", "message": "Flat"}),
    "does not answer as vLLM does": lambda h: h.answer(200) and h.event("<html>"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_failing_server_is_named_and_finished_requests_are_kept(cause):
    with running(fault=lambda handler, number: number == 4 and FAULTS[cause](handler)) as stub:
        results = measured(attached(stub, 5, timeout_s=3))
    assert results.run.status is Status.FAILED
    assert cause in results.run.error
    assert [record.prompt for record in results.records] == [0, 1]


def test_a_redirect_is_not_followed():
    with running() as other, running(fault=lambda handler, _: handler.answer(307, Location=other.url)) as stub:
        assert "redirect" in measured(attached(stub)).run.error
    assert not other.bodies


def test_nothing_listening():
    with running() as stub:
        assert "Nothing answers" in measured(attached(stub, url=f"127.0.0.1:{free_port()}")).run.error


def test_reset_counters_give_no_acceptance():
    with running(
        per_request=False, fault=lambda handler, number: number == 4 and handler.stub.counters.clear()
    ) as stub:
        results = measured(attached(stub))
    assert (results.run.status, len(results.records), results.best.acceptance_length) == (Status.FINISHED, 4, None)
    assert "were reset" in results.remarks[0]


def test_other_clients_traffic_is_pointed_out():
    with running(per_request=False, fault=lambda handler, _: handler.stub.count_an_answer()) as stub:
        assert "80 tokens, of which 40 were ours" in measured(attached(stub)).remarks[0]


def test_a_server_without_speculation_and_a_baseline_with_it_are_pointed_out():
    with running(speculates=False) as plain, running() as fast:
        remarks = " ".join(measured(attached(plain, baseline_url=fast.url)).remarks)
    assert "reported no speculation" in remarks
    assert "baseline server speculates too" in remarks


def test_the_key_is_sent_but_never_stored_or_logged(home):
    key = "sk-only-in-memory"

    def quoting(handler, number):
        return number == 3 and handler.answer(500, {"error": {"message": f"Bad {key}"}})

    with running(key=key, fault=quoting) as stub:
        assert "refused the API key" in measured(attached(stub), "wrong").run.error
        results = measured(attached(stub), key)
    assert (len(results.records), results.failure_notes[0][-13:]) == (4, "Bad [API key]")
    assert not any(key.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_a_shared_dashboard_reaches_only_the_allowed_servers(monkeypatch):
    with running() as allowed, running() as other:
        monkeypatch.setenv("DFLASH_LENS_SHARED", "1")
        monkeypatch.setenv("DFLASH_LENS_ALLOWED_URLS", allowed.url)
        for changes in ({"url": other.url}, {"baseline_url": other.url}, {"url": allowed.url + "/inner"}):
            with pytest.raises(InputError, match="not among the servers"):
                start_benchmark(attached(allowed, **changes))
        assert measured(attached(allowed)).run.status is Status.FINISHED
    assert not other.bodies


def test_drafts_past_the_last_token_are_left_out():
    def overshoot(handler, _):
        figures = VLLM_FIGURES | {"per_step_accepted": [3, 1, 4]}  # Twelve tokens, of which ten were sent.
        handler.answer(200), handler.event({"choices": [{"delta": {"content": "a"}}]})
        handler.event(
            {"usage": {"prompt_tokens": 7, "completion_tokens": 10}, "metrics": {"speculative_decoding": figures}}
        )
        return handler.event("[DONE]")

    with running(fault=overshoot) as stub:
        assert {tuple(record.acceptance.by_step) for record in measured(attached(stub)).records} == {(3, 1, 2)}


def test_the_load_is_held_before_and_after_the_measured_requests_and_counted_as_ours():
    with running(per_request=False, delay_s=0.05) as stub:
        results = measured(attached(stub, 6, concurrencies=[4], max_new_tokens=40))
    limits = [body["max_tokens"] for body in stub.bodies[4:]]
    assert sorted(limits[:4]) == [10, 20, 30, 40] and len(limits) >= 4 + 6 + 2
    assert (sorted(record.prompt for record in results.records), stub.most_open) == (list(range(6)), 4)
    assert not any("Other clients" in remark or "drain" in remark for remark in results.remarks)
