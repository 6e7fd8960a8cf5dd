import json
import os
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path
from threading import Event

import gguf
import numpy as np
import pytest
from transformers.integrations.gguf.dequant import GGML_NAME

from dflash_core.checkpoint.sources.hub_id import HubId, parse_hub_id
from dflash_core.target.quantisation import TRANSFORMERS_GGUF_TYPES
from tests.support.files import drafter_shapes, make_drafter, write_shards
from tests.support.ggufs import rewritten
from tests.support.hub import COMMIT, TOKEN, hub_handler
from tests.support.local import run_lens, serving


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lab/drafter", HubId("lab/drafter")),
        ("lab/drafter@v2", HubId("lab/drafter", "v2")),
        ("https://huggingface.co/lab/drafter/", HubId("lab/drafter")),
        ("hf.co/lab/drafter/tree/refs/pr/3", HubId("lab/drafter", "refs/pr/3")),
        ("https://huggingface.co/a/b/resolve/v2/x/m.safetensors?download=true", HubId("a/b", "v2", "x/m.safetensors")),
        ("hf.co/lab/drafter:Q8_0", HubId("lab/drafter", None, "Q8_0")),
        ("ollama run hf.co/lab/drafter:latest", HubId("lab/drafter")),
        ("llama-server -hf lab/drafter:Q4_K_M", HubId("lab/drafter", None, "Q4_K_M")),
        ("hf://lab/drafter/x/m.gguf", HubId("lab/drafter", None, "x/m.gguf")),
        ("https://huggingface.co/a/b?show_file_info=x%2Fm.gguf", HubId("a/b", "main", "x/m.gguf")),
        ("https://huggingface.co/a/b/tree/v2?local-app=x&show_file_info=m.gguf", HubId("a/b", "v2", "m.gguf")),
        ("runs/model.safetensors", None),
        ("lab/drafter:../other", None),
        ("https://example.org/lab/drafter", None),
    ],
)
def test_ids_and_links(text, expected):
    assert parse_hub_id(text) == expected


@pytest.fixture
def hub(tmp_path):
    """The library reads its endpoint on import, so the command runs in a process of its own."""
    folder, sent = make_drafter(tmp_path / "repo", drafter_shapes(layers=8)).parent, Counter()
    with serving(hub_handler({"lab/drafter": folder, "lab/gated": folder}, sent)) as url:
        run = partial(run_lens, HF_ENDPOINT=url, HF_HOME=str(tmp_path / "cache"), HF_TOKEN="", HF_HUB_OFFLINE="0")
        run.sent, run.weights = sent, folder / "model.safetensors"
        yield run


def test_only_headers_move_until_the_weights_are_needed(hub, target, tmp_path):
    assert len(json.loads(hub("inspect", "lab/drafter@v2", "--json").stdout)["tensors"]) == 91
    assert hub.sent["model.safetensors"] <= 65536 < hub.weights.stat().st_size / 8
    assert hub("export", "lab/drafter", "--target", target, "-o", tmp_path / "out").returncode == 0
    assert (tmp_path / "out" / "model.safetensors").read_bytes() == hub.weights.read_bytes()


@pytest.mark.parametrize(
    ("name", "environment", "cause"),
    [
        ("lab/gated", {"HF_TOKEN": "hf_wrong"}, "is gated"),
        ("lab/absent", {}, "neither a path on this machine nor a model on the Hub"),
        ("lab/drafter@v9", {}, "no branch, tag or commit named v9"),
        ("lab/drafter", {"HF_HUB_OFFLINE": "1"}, "offline"),
    ],
)
def test_each_refusal_has_its_own_message(hub, name, environment, cause):
    done = hub("inspect", name, **environment)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert "hf_wrong" not in done.stderr


def test_the_token_is_honoured_and_never_kept(hub, target, tmp_path, home):
    done = hub("export", "lab/gated", "--target", target, "-o", tmp_path / "out", HF_TOKEN=TOKEN)
    assert done.returncode == 0, done.stderr
    written = [path.read_bytes() for path in (*home.rglob("*"), *tmp_path.rglob("*")) if path.is_file()]
    assert not any(TOKEN.encode() in data for data in (*written, done.stdout.encode(), done.stderr.encode()))


FETCH = """
import json
from dflash_core.pair.pair import open_model

shares = []
print(json.dumps([str(open_model("lab/drafter").fetch(lambda _, share: shares.append(share))), shares]))
"""


def test_a_download_stays_on_its_commit_through_a_push_and_is_found_offline(tmp_path):
    first, pushed = (write_shards(tmp_path / name, drafter_shapes(n), 3) for name, n in (("first", 8), ("pushed", 2)))
    with serving(hub_handler({"lab/drafter": first}, Counter(), pushed)) as url:
        settings = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "0"}
        folder, shares = json.loads(subprocess.check_output([sys.executable, "-c", FETCH], env=os.environ | settings))
    assert Path(folder).name == COMMIT
    assert all((Path(folder) / path.name).read_bytes() == path.read_bytes() for path in first.glob("*.safetensors"))
    assert shares == sorted(shares) and len(set(shares)) >= 3 and shares[-1] == 1
    offline = run_lens("inspect", "lab/drafter:model.safetensors.index.json", **settings | {"HF_HUB_OFFLINE": "1"})
    assert offline.returncode == 0, offline.stderr


def test_a_repository_of_ggufs_offers_its_quantisations_by_their_headers(hub, tiny_ggufs):
    repository = hub.weights.parent
    hub.weights.unlink()
    (repository / "BF16").mkdir()
    rewritten(tiny_ggufs.drafter, repository / "BF16" / "d-BF16.gguf", {"general.name": "split"}, split_max_tensors=20)
    for name in ("Q4_K_M", "Q8_0"):
        rewritten(tiny_ggufs.drafter, repository / f"d-{name}.gguf", {"general.name": name})
    for place, name in {"": "Q4_K_M", ":q8_0": "Q8_0", ":d-Q8_0.gguf": "Q8_0", ":BF16": "split"}.items():
        done = hub("inspect", f"lab/drafter{place}", "--json")
        assert json.loads(done.stdout)["metadata"]["general.name"] == f'"{name}"'
        assert place or "BF16/d-BF16-00001-of-00002.gguf, d-Q8_0.gguf" in done.stderr
    assert hub.sent["d-Q4_K_M.gguf"] <= 65536 < tiny_ggufs.drafter.stat().st_size / 4
    assert "no folder or quantisation Q2_K. It has BF16/" in hub("inspect", "lab/drafter:Q2_K").stderr


def test_a_target_and_its_drafters_in_one_repository_each_get_their_role_also_offline(hub, tiny_ggufs, tmp_path):
    repository = hub.weights.parent
    hub.weights.unlink()
    for kind in ("Q4_K_M", "Q8_0"):
        rewritten(tiny_ggufs.target, repository / f"a-long-name-{kind}.gguf")
        rewritten(tiny_ggufs.drafter, repository / f"dflash-a-{kind}.gguf", {"general.name": kind})
    for name in ("mtp-a-Q8_0.gguf", "eagle3-a-Q8_0.gguf", "dspark-a-Q8_0.gguf"):
        (repository / name).write_text("Never opened.")
    for location, kind in (("hf.co/lab/drafter:Q8_0", "Q8_0"), ("lab/drafter", "Q4_K_M"), (repository, "Q4_K_M")):
        done = hub("check", location, "--target", location, "--engine", "llamacpp")
        assert done.returncode == 0 and f"Opened the drafter dflash-a-{kind}.gguf" in done.stderr, done.stderr
        assert "Opened a-long-name-" in done.stderr and "mtp-a-Q8_0.gguf" in done.stderr
    asked = ["export", "lab/drafter:Q8_0", "--target", tiny_ggufs.target, "--format", "gguf", "-o"]
    assert hub(*asked, tmp_path / "online.gguf").returncode == 0
    assert hub(*asked, tmp_path / "offline.gguf", HF_HUB_OFFLINE="1").returncode == 0
    assert (tmp_path / "online.gguf").read_bytes() == (tmp_path / "offline.gguf").read_bytes()
    assert "local cache does not do" in hub("inspect", "lab/drafter:Q4_K_M", HF_HUB_OFFLINE="1").stderr


def test_a_type_that_cannot_be_unpacked_is_refused_before_the_download(hub, tiny_ggufs):
    rows = gguf.quantize(np.ones((64, 64), np.float32), kind := gguf.GGMLQuantizationType.Q5_0)
    target = rewritten(
        tiny_ggufs.target, hub.weights.with_name("t.gguf"), tensors={"blk.0.ffn_up.weight": (rows, kind)}
    )
    done = hub("bench", tiny_ggufs.drafter, "--target", "lab/drafter:t.gguf")
    assert done.returncode == 2 and "cannot unpack its Q5_0 tensors" in done.stderr
    assert hub.sent["t.gguf"] < target.stat().st_size / 2
    assert set(GGML_NAME.values()) == TRANSFORMERS_GGUF_TYPES


def test_a_429_is_waited_out_as_its_headers_say_and_a_listing_that_hangs_ends(tmp_path):
    refused, hangs = {}, Event()

    class Busy(hub_handler({"lab/drafter": make_drafter(tmp_path / "repo").parent}, Counter())):
        def do_GET(self):
            if hangs.is_set():
                return self.rfile.read(1)  # Until the client gives up.
            kind = "listing" if "/tree/" in self.path else "header"
            if time.monotonic() < refused.setdefault(kind, time.monotonic()) + 1.5:
                tries[kind] += 1
                said = {"Retry-After": 1} if kind == "header" else {"RateLimit": '"api";r=0;t=1'}
                return self.answer(429, b"{}", said)
            return super().do_GET()

    with serving(Busy) as url:
        tries, settings = Counter(), {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "0"}
        assert run_lens("inspect", "lab/drafter", **settings).returncode == 0
        assert tries == {"listing": 1, "header": 1}
        hangs.set()
        assert (
            "did not answer in time" in run_lens("inspect", "lab/drafter", **settings, HF_HUB_ETAG_TIMEOUT="1").stderr
        )
