"""An upload from a real browser on a plain http page, across one reload and one kill of the server.

python -m scripts.benchmarks.upload

It has the shapes of Qwen3.6-27B's drafter and random bytes, and needs 7 GB in the temporary folder.
"""

import filecmp
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil
from playwright.sync_api import Page, expect

from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.pair.examples import SHAPES_DRAFTER, open_example
from scripts.browser import PLAIN_HOST, chromium, laptop, settle, upload, visit
from scripts.dashboard import Dashboard, eventually
from scripts.listings import finite_bytes, write_listing

PIECE_BYTES = 2**24


@dataclass(frozen=True)
class Outcome:
    is_identical: bool
    has_crypto_subtle: bool
    tables_s: float
    memory_growth_bytes: int
    """The server's peak over what it held once the tables were shown."""
    sent_share: float
    """Chunks sent, over the chunks of the file."""


def write_random(path: Path, tensors: Sequence[TensorInfo]) -> Path:
    start = write_listing(path, tensors)
    with path.open("r+b") as file:
        file.seek(start)
        while left := path.stat().st_size - file.tell():
            file.write(finite_bytes(min(left, PIECE_BYTES)))
    return path


def interrupted_upload(tab: Page, path: Path, home: Path) -> Outcome:
    sent: list[str] = []
    tab.on("request", lambda r: sent.append(r.url) if r.method == "PUT" and not r.url.endswith("/head") else None)
    # A try while the server is down sends nothing.
    tab.on("requestfailed", lambda r: sent.remove(r.url) if r.url in sent and "REFUSED" in (r.failure or "") else None)
    with Dashboard("--allow-host", PLAIN_HOST, DFLASH_LENS_HOME=str(home)) as dashboard:
        visit(tab, dashboard.link().replace("127.0.0.1", PLAIN_HOST))
        started = time.perf_counter()
        status = upload(tab, path, weights=False)
        tab.get_by_text("DFlash drafter,").wait_for()
        tables_s = time.perf_counter() - started
        tab.get_by_label("Library entry").wait_for()
        settle(tab)
        idle = peak = psutil.Process(dashboard.process.pid).memory_info().rss

        def has_arrived(share: float) -> bool:
            nonlocal peak
            peak = max(peak, psutil.Process(dashboard.process.pid).memory_info().rss)
            if share >= 1:
                return "verified" in status.inner_text()
            return any(
                part.stat().st_size > share * path.stat().st_size for part in home.glob("uploads/*/parts/*.part")
            )

        upload(tab, path)
        eventually(lambda: has_arrived(0.25), 900)
        tab.reload()
        settle(tab)
        upload(tab, path)
        eventually(lambda: has_arrived(0.55), 900)
        dashboard.kill()
        expect(status).to_contain_text("Connection lost")
        if list(home.glob("uploads/*/files/*")):
            raise RuntimeError("The file appeared before it was whole.")
        dashboard.start()
        eventually(lambda: has_arrived(1), 900)
        (stored,) = home.glob("uploads/*/files/*")
        same, subtle = filecmp.cmp(path, stored, shallow=False), tab.evaluate("'subtle' in crypto")
        return Outcome(same, subtle, tables_s, peak - idle, len(sent) / len(set(sent)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        weights = write_random(Path(scratch, "model.safetensors"), open_example(SHAPES_DRAFTER).tensors)
        began = time.perf_counter()
        print(interrupted_upload(laptop(browser).new_page(), weights, Path(scratch, "home")))
        print(f"{weights.stat().st_size:,} bytes in {time.perf_counter() - began:.0f} s")
