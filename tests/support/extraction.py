"""A stand-in for a vLLM that writes hidden states, for what a real one cannot be made to do. It runs no model.

Each state is its token plus a hundredth of its layer's id, and an answer counts on from its prompt's last token.
Run as a program, it takes vLLM's flags.
"""

import fcntl
import json
import os
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from tests.support.engine import Handler as EngineHandler
from tests.support.local import Server, serving


@dataclass
class Extracting:
    folder: Path
    ids: list
    name: str = "their/model"
    root: str = "their/model"
    width: int = 32
    key: str | None = None
    kind: str = "vllm"
    algorithm: None = None
    offset: float = 0
    """Added to every state, as other weights would."""
    fault: str = ""
    """From the second request on: slow, unwritten, foreign or nan. Or `plain`, for one that writes nothing."""
    bodies: list = field(default_factory=list)


class Handler(EngineHandler):
    def do_GET(self):
        if self.path != "/v1/models":
            super().do_GET()
        elif not self.refused():
            self.answer(200, {"data": [{"id": self.stub.name, "root": self.stub.root}]})

    def do_POST(self):
        stub, body = self.stub, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.refused():
            return
        stub.bodies.append(body)
        fault = stub.fault if len(stub.bodies) > 1 or stub.fault == "plain" else ""
        answer = [(body["prompt"][-1] + step + 1) % 97 for step in range(body["max_tokens"])]
        tokens = np.array(body["prompt"] + answer[:-1])
        states = tokens[:, None, None] + np.array(stub.ids)[:, None] / 100 + np.full(stub.width, stub.offset)
        path = stub.folder / f"cmpl-{body['request_id']}-0.safetensors"
        reply = {"choices": [{"token_ids": answer, "finish_reason": "length"}]}
        if fault != "plain":
            named = "notes.txt" if fault == "foreign" else path.name
            reply["kv_transfer_params"] = {"hidden_states_path": f"/in/a/container/{named}"}
        with open(f"{path}.lock", "w") as lock:  # noqa: PTH123
            fcntl.flock(lock, fcntl.LOCK_EX)
            time.sleep(3 if fault == "slow" else 0)
            with suppress(ConnectionError):
                text = json.dumps(reply)
                self.answer(200, text, **{"Content-Length": str(len(text))})
            time.sleep(0.05)  # As in vLLM, the answer comes before the file.
            if fault != "unwritten":
                states = states * np.nan if fault == "nan" else states
                save_file({"token_ids": tokens, "hidden_states": states.astype(np.float32)}, path)


@contextmanager
def extracting(folder, ids, **options):
    folder.mkdir(exist_ok=True)
    stub = Extracting(folder, ids, **options)
    with serving(type("Bound", (Handler,), {"stub": stub})) as stub.url:
        yield stub


def main(arguments):
    flags = dict(zip(arguments, [*arguments[1:], None], strict=True))
    config = json.loads(flags["--speculative-config"])["draft_model_config"]["hf_config"]
    folder = json.loads(flags["--kv-transfer-config"])["kv_connector_extra_config"]["shared_storage_path"]
    stub = Extracting(Path(folder), config["eagle_aux_hidden_state_layer_ids"], key=os.environ["VLLM_API_KEY"])
    stub.fault = os.environ.get("STUB_FAULT", "")
    start = {"arguments": arguments, "ids": stub.ids, "folder": folder, "gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}
    with Path(os.environ["STUB_STARTS"]).open("a") as starts:
        print(json.dumps(start), file=starts)
    Server((flags["--host"], int(flags["--port"])), type("Bound", (Handler,), {"stub": stub})).serve_forever()


if __name__ == "__main__":
    main(sys.argv[1:])
