"""The monitor on the real servers, under another client's traffic, and a schedule on the real vLLM."""

import json
import os
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx2
import pytest

from dflash_core.engines.registry import VLLM
from dflash_core.engines.vllm import METRICS_FLAGS
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_TARGET
from scripts.dashboard import free_port
from scripts.served import served_by
from tests.support.ggufs import LLAMA_SERVER
from tests.support.local import UNCOMPILED
from tests.support.watching import BAD, chat, watched_through_a_restart

DEMO = [DEMO_DRAFTER, "--target", DEMO_TARGET]


def agrees_and_alerts(stored, by_the_client):
    print(f"Monitor {stored.overall.acceptance_length:.4f}, client {by_the_client:.4f}. {stored.facts.alerts}")
    assert stored.overall.acceptance_length == pytest.approx(by_the_client, rel=0.01)
    assert [each.kind for each in stored.facts.alerts] == ["own level"]
    assert any("restarted" in each.text for each in stored.facts.events)


@pytest.mark.llamacpp
def test_llama_cpp(lens, demo_gguf, tmp_path):
    port, drafter = free_port(), tmp_path / "drafter.gguf"
    export = ["export", DEMO_DRAFTER, "--target", demo_gguf, "--format", "gguf", "-o", drafter, "--port", port]
    line = shlex.join([*LLAMA_SERVER, *shlex.split(lens(*export).out)[1:], "--metrics"])
    url = f"http://127.0.0.1:{port}"

    def counts(text):
        """Each streamed token has the answer's drafts so far, which grow once a step."""
        lines = chat(url, text, stream=True, timings_per_token=True).text.splitlines()
        timings = [json.loads(line[5:]).get("timings", {}) for line in lines if line.startswith("data: {")]
        return len({each.get("draft_n") for each in timings} - {None, 0}), timings[-1]["draft_n_accepted"]

    serve = partial(served_by, line, port, tmp_path / "log")
    agrees_and_alerts(*watched_through_a_restart(serve, url, counts, BAD))


@pytest.mark.engines
def test_vllm_and_the_lengths_of_its_schedule(lens, demo_target, tmp_path):
    port, folder, schedule = free_port(), tmp_path / "export", [(1, 1, 7), (2, 2, 3), (3, 4, 0)]
    printed = lens("export", *DEMO, "-o", folder, "--dtype", "float32", "--concurrency", 4, "--port", port).out
    plain, url = shlex.split(printed.splitlines()[0])[:-2], f"http://127.0.0.1:{port}"
    line = shlex.join(
        [*plain, *VLLM.scheduled_flags("dflash", str(folder), schedule), *next(iter(METRICS_FLAGS.values()))]
    )
    path = f"{os.environ['TEST_ENGINES']}/bin{os.pathsep}{os.environ['PATH']}"
    drafts_by_load = {}

    def counts(text, **fields):
        found = (chat(url, text, **fields).json().get("metrics") or {}).get("speculative_decoding") or {}
        return [found.get(name, 0) for name in ("num_spec_steps", "num_accepted_draft_tokens")]

    def at_each_load():
        for load in (1, 2, 4):
            before = counters(url)
            with ThreadPoolExecutor(load) as pool:
                list(pool.map(partial(counts, ignore_eos=True, max_tokens=32), [BAD[0]] * load))
            grown = {name: value - before.get(name, 0) for name, value in counters(url).items()}
            drafts_by_load[load] = grown["draft_tokens"] / (31 * load - grown["accepted_tokens"])

    serve = partial(served_by, line, port, tmp_path / "log", PATH=path, **UNCOMPILED)
    agrees_and_alerts(*watched_through_a_restart(serve, url, counts, BAD[:5], afterwards=at_each_load))
    print(f"Drafts a step, by requests at once: {drafts_by_load}")
    assert {load: round(drafts) for load, drafts in drafts_by_load.items()} == {1: 7, 2: 3, 4: 0}


def counters(url):
    text = httpx2.get(f"{url}/metrics", trust_env=False).text
    return {
        name: float(value)
        for name, value in re.findall(r"^vllm:spec_decode_num_(\w+_tokens)_total\S* (.+)", text, re.MULTILINE)
    }
