"""A monitor on a real server, under another client's traffic."""

import httpx2

from dflash_core.jobs.launch import start_job
from dflash_core.monitoring.kind import MONITOR, monitor_request
from scripts.dashboard import eventually
from scripts.demo_prompts import SUMS, THINGS, letters

GOOD = [SUMS[0].format(a=20 + number, b=2 + number, things=things) for number, things in enumerate(THINGS[:7])]
BAD = letters()[:8]
"""The demo drafter was trained on prompts like the first, and never on any like the second."""


def chat(url, text, **fields):
    asked = {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_tokens": 32} | fields
    return httpx2.post(f"{url}/v1/chat/completions", json=asked, trust_env=False, timeout=120)


def watched_through_a_restart(serve, url, answer, bad, afterwards=lambda: None):
    """`serve` starts the server, as a context. `answer` sends a prompt, and returns its steps and accepted drafts.

    Returns the monitor's run and the client's own acceptance length.
    """
    job, counts = start_job(MONITOR, monitor_request([url], None, interval_s=0.2)), []

    def send(texts):
        counts.extend(map(answer, texts))
        eventually(lambda: job.result().overall.steps >= 0.99 * sum(steps for steps, _ in counts), 60)

    try:
        with serve():
            eventually(lambda: job.result().totals)
            send(GOOD)
        eventually(lambda: job.result().facts.addresses[url].state == "away")
        with serve():
            send(GOOD)
            assert not job.result().facts.alerts
            send(bad)
            eventually(lambda: job.result().facts.addresses[url].state == "idle")
            job.stop()
            afterwards()
    finally:
        job.stop()
    steps, accepted = map(sum, zip(*counts, strict=True))
    return job.result(), 1 + accepted / steps
