"""The reporter that a worker writes its run through."""

import threading
import time
from collections.abc import Mapping
from typing import Any

from dflash_core.checkpoint.stamps import Stamps, require_unchanged
from dflash_core.store import runs
from dflash_core.workload.records import Record

RECORD, SAMPLE = "record", "sample"
PROGRESS_INTERVAL_S = 0.2


class StoreReporter:
    def __init__(self, run_id: int, secrets: Mapping[str, str], stamps: Stamps) -> None:
        self.run_id, self.secrets, self.stamps = run_id, secrets, stamps
        self.scratch = runs.scratch_folder(run_id)
        self.progress: dict[str, Any] = {}
        self.facts: dict[str, Any] = {}
        self.written, self.lock = 0.0, threading.RLock()

    def stage(self, text: str, fraction: float | None = None) -> None:
        is_new = text != self.progress.get("stage")
        self.progress |= {"stage": text, "fraction": fraction}
        if is_new or time.monotonic() - self.written > PROGRESS_INTERVAL_S:
            self._write_progress()

    def live(self, name: str, value: Any) -> None:
        self.progress[name] = value
        self._write_progress()

    def _write_progress(self) -> None:
        runs.set_progress(self.run_id, dict(self.progress))
        self.written = time.monotonic()

    def record(self, record: Record) -> None:
        require_unchanged(self.stamps)  # No record is kept that may come from mixed weights.
        runs.add_entry(self.run_id, RECORD, record.model_dump_json())
        if self.progress.pop("request", None):
            self._write_progress()

    def fact(self, name: str, value: Any) -> None:
        with self.lock:  # A server's requests report from their own threads.
            self.facts[name] = value
            runs.set_facts(self.run_id, self.facts)

    def note(self, text: str) -> None:
        with self.lock:
            if text not in (notes := self.facts.get("notes", [])):
                self.fact("notes", [*notes, text])
