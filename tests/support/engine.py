"""A stand-in that speaks vLLM's or SGLang's protocol, as vLLM 0.33 and SGLang 0.5.23 have it in their source.

Every answer has ten tokens in four chunks. When it speculates, its three steps accept 3, 1 and 2 of 4 drafts.
Run as a program, it takes either server's flags.
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import yaml

from tests.support.local import Server, serving

CHUNKS = [[1], [2, 3, 4, 5], [6, 7], [8, 9, 10]]
TEXT = "".join(f"{token}\u2028" for token in range(1, 11))
VLLM_FIGURES = {
    "num_spec_steps": 3,
    "num_accepted_draft_tokens": 6,
    "num_draft_tokens": 12,
    "num_spec_tokens": 4,
    "acceptance_histogram": [0, 1, 1, 1, 0],
    "per_step_accepted": [3, 1, 2],
}
SGLANG_FIGURES = {
    "spec_accept_length": 10 / 3,
    "spec_verify_ct": 3,
    "spec_num_correct_drafts": 6,
    "spec_num_proposed_drafts": 12,
    "spec_correct_drafts_histogram": [0, 1, 1, 1],
}


class Stub:
    """`fault(handler, number)` may answer a request in its place, by returning True. Number 1 is the warm-up.

    `flushes` has, for each time that its cache was cleared, how many requests had come.
    """

    def __init__(
        self, kind="vllm", speculates=True, per_request=True, key=None, fault=None, delay_s=0.0, algorithm=None
    ):
        self.algorithm, self.flushes = algorithm, []
        self.kind, self.speculates, self.per_request = kind, speculates, per_request
        self.key, self.fault, self.delay_s = key, fault, delay_s
        self.bodies, self.counters, self.lock = [], Counter(), threading.Lock()
        self.open = self.most_open = 0
        self.delay_by_load = lambda _load: 0

    @property
    def handler(self):
        return type("Bound", (Handler,), {"stub": self})

    def count_an_answer(self):
        counts = {"generation_tokens_total{}": 10}
        if self.kind == "sglang":
            counts |= {"num_requests_total{}": 1, "spec_verify_calls_total{}": 3 * self.speculates}
        elif self.speculates:
            totals = {"drafts": 3, "draft_tokens": 12, "accepted_tokens": 6}
            counts |= {f"spec_decode_num_{name}_total{{}}": count for name, count in totals.items()}
            by_position = 'spec_decode_num_accepted_tokens_per_pos_total{{position="{}"}}'
            counts |= {by_position.format(position): count for position, count in enumerate([3, 2, 1, 0])}
        with self.lock:
            self.counters.update(counts)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body="", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())
        return True

    def event(self, event):
        self.wfile.write(
            f"data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)}\n\n".encode()
        )
        return True

    def refused(self):
        if self.stub.key and self.headers["Authorization"] != f"Bearer {self.stub.key}":
            return self.answer(401, {"error": "Unauthorized"})
        return False

    def do_GET(self):
        stub = self.stub
        if self.path == "/health":
            self.answer(200)
        elif self.path == "/metrics":
            self.answer(200, "".join(f"{stub.kind}:{name} {count}\n" for name, count in dict(stub.counters).items()))
        elif self.path == {"vllm": "/version", "sglang": "/server_info"}[stub.kind]:
            self.answer(200, {"version": "0.0-stub", "speculative_algorithm": stub.algorithm})
        elif self.path != "/v1/models":
            self.answer(404, "<html>Not found</html>")
        elif not self.refused():
            self.answer(200, {"data": [{"id": "served/model"}]})

    def do_POST(self):
        if self.path.startswith("/flush_cache"):
            self.stub.flushes.append(len(self.stub.bodies))
            print(f"Cache flushed after {len(self.stub.bodies)} requests", flush=True)
            self.refused() or self.answer(200, "Cache flushed.")
            return
        stub, body = self.stub, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with stub.lock:
            stub.bodies.append(body)
            number = len(stub.bodies)
        if self.refused() or (stub.fault and stub.fault(self, number)):
            return
        if stub.kind == "sglang" and (body.get("return_token_ids") or body["top_k"] == 0):
            self.answer(400, {"object": "error", "message": "Not supported", "code": 400})
            return
        with stub.lock:
            stub.open += 1
            stub.most_open = max(stub.most_open, stub.open)
        with suppress(ConnectionError):
            self.stream(body)

    def stream(self, body):
        stub = self.stub
        self.answer(200)
        self.event({"choices": [{"delta": {"role": "assistant", "content": ""}}]})
        for chunk in CHUNKS:
            time.sleep(stub.delay_s + stub.delay_by_load(stub.open))
            ids = {"token_ids": chunk} if body.get("return_token_ids") else {}
            self.event({"choices": [{"delta": {"content": "".join(f"{token}\u2028" for token in chunk)}} | ids]})
        last = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 10}}
        if stub.speculates and stub.per_request:
            if body.get("return_spec_tokens_details"):
                self.event({"choices": [], "sglext": {"spec_tokens_details": SGLANG_FIGURES}})
            elif stub.kind == "vllm":
                last["metrics"] = {"speculative_decoding": VLLM_FIGURES}
        with stub.lock:
            stub.open -= 1
        stub.count_an_answer()
        self.event(last)
        self.event("[DONE]")


@contextmanager
def running(*arguments, **options):
    stub = Stub(*arguments, **options)
    with serving(stub.handler) as stub.url:
        yield stub


def main(arguments):
    """Notes each start in the file STUB_STARTS. It has a child in another session, as a server's workers may be."""
    flags = dict(zip(arguments, [*arguments[1:], None], strict=True))
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    speculation = json.loads(flags.get("--speculative-config", "{}"))
    folder = speculation.get("model") or flags.get("--speculative-draft-model-path")
    key = os.environ.get("VLLM_API_KEY")
    if settings := yaml.safe_load(Path(flags["--config"]).read_text()) if "--config" in flags else None:
        key = settings["api-key"]
    print(f"Settings: api_key={key}")
    start = {
        "key": key,
        "settings": settings,
        "arguments": arguments,
        "pids": [os.getpid(), child.pid],
        "environment": {name: os.environ.get(name) for name in ("PATH", "CUDA_VISIBLE_DEVICES")},
        "usage_reports": not os.environ.get("DO_NOT_TRACK"),
        "config": json.loads(Path(folder, "config.json").read_text()) if folder else None,
    }
    with Path(os.environ["STUB_STARTS"]).open("a") as starts:
        print(json.dumps(start), file=starts)
    per_request = "--per-request-spec-decode-metrics" in flags
    if per_request and os.environ.get("STUB_IS_OLD"):
        sys.exit("vllm: error: unrecognized arguments: --per-request-spec-decode-metrics detailed")
    if (word := os.environ.get("STUB_FAILS_WITH")) and word in " ".join(arguments):
        sys.exit("CUDA error")
    if failure := os.environ.get("STUB_FAILURE"):
        sys.exit(failure)
    if "--middleware" in flags and os.environ.get("STUB_IS_IN_A_CONTAINER"):
        sys.exit("ModuleNotFoundError: No module named 'dflash_lens_key_guard'")
    print("Loading safetensors checkpoint shards: 100%")
    kind = "vllm" if arguments[0] == "serve" else "sglang"
    speculates = bool(speculation or "--speculative-algorithm" in flags)
    key = None if os.environ.get("STUB_IS_IN_A_CONTAINER") else key
    stub = Stub(
        kind, speculates, per_request or kind == "sglang", key, delay_s=float(os.environ.get("STUB_DELAY_S", 0))
    )
    if os.environ.get("STUB_DELAY_BY_LOAD"):
        # Alone, its longest draft is the fastest. Under load none is, by so much that none is the best fixed length.
        drafts = speculation.get("num_speculative_tokens") or int(flags.get("--speculative-num-draft-tokens", 1)) - 1
        stub.delay_by_load = lambda load: {0: 0.032, 1: 0.024}.get(drafts, 0.002) if load == 1 else 0.15 * speculates
    Server((flags["--host"], int(flags["--port"])), stub.handler).serve_forever()


if __name__ == "__main__":
    main(sys.argv[1:])
