"""A watcher's scores beside live runs of the same checkpoints, and what ten times the checkpoints cost.

    python -m scripts.train_demo_drafter --out FOLDER --steps 640 --save-every 160
    python -m scripts.benchmarks.training FOLDER

Loading the target is outside every time. A watcher's time has all that it does for one checkpoint: hashing, the review,
the statistics of its values, loading, replay and the log-likelihood.
"""

import os
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

from streamlit.testing.v1 import AppTest

from dflash_core.benchmark.request import BenchRequest
from dflash_core.benchmark.summary import by_variant, lengths
from dflash_core.checkpoint.files import no_progress
from dflash_core.checkpoint.training_steps import SavedStep
from dflash_core.jobs.launch import start_job
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.pair.examples import DEMO_FOLDER, DEMO_PROMPTS, DEMO_TARGET
from dflash_core.pair.pair import open_model
from dflash_core.prompts.reading import load_prompts
from dflash_core.runs.contender_list import contender_list
from dflash_core.runs.tables import estimate_text
from dflash_core.stats.intervals import ratio
from dflash_core.store import runs
from dflash_core.store.run_record import Ending, Status
from dflash_core.target.target import read_target
from dflash_core.training.curve import TrainingCurve
from dflash_core.training.examiner import Examiner
from dflash_core.training.kind import NO_REFERENCE, TRAINING, training_request
from dflash_core.training.records import TrainingRequest
from dflash_core.training.sources import listed_steps, waiting_row
from dflash_lens.app.charts.training import training_charts
from dflash_lens.app.server import ENTRY_SCRIPT
from scripts.reporter import MemoryReporter, run_benchmark

NEW_TOKENS = 88


def request_for(folder: Path, prompts: int, new_tokens: int) -> TrainingRequest:
    asked = {"prompts": load_prompts(DEMO_PROMPTS)[:prompts], "max_new_tokens": new_tokens}
    return training_request([str(folder)], read_target(open_model(DEMO_TARGET)), NO_REFERENCE, **asked)


def beside_live_runs(folder: Path) -> None:
    request = request_for(folder, 24, NEW_TOKENS)
    run_id = runs.create_run(TRAINING.name, None, None, request.model_dump_json(), [])
    runs.run_folder(run_id).mkdir(parents=True)
    examiner = Examiner(request, read_target(open_model(DEMO_TARGET)), StoreReporter(run_id, "", {}))
    examiner.examined(waiting_row(SavedStep(str(DEMO_FOLDER), 0)), no_progress)  # Loads the trace.
    rows, seconds = [], []
    for saved in (each for each in listed_steps([str(folder)]) if each.step is not None):
        started = time.perf_counter()
        rows.append(examiner.examined(waiting_row(saved), no_progress))
        seconds.append(time.perf_counter() - started)
    runs.end_run(run_id, Ending(Status.FINISHED))

    target = read_target(open_model(DEMO_TARGET))
    contenders = contender_list(target, [row.location for row in rows])
    live = BenchRequest(target=DEMO_TARGET, contenders=contenders, prompts=request.prompts, max_new_tokens=NEW_TOKENS)
    run_benchmark(live, reporter := MemoryReporter())
    *drafted, plain = by_variant(reporter.records).values()
    plain_s, curve = (
        sum(record.total_s or 0 for record in plain),
        TrainingCurve(rows, [p.category for p in request.prompts]),
    )
    for each, own_s, records in zip(curve.scored, seconds, drafted, strict=True):
        live_s, live_length = sum(record.total_s or 0 for record in records), ratio(*lengths(records))
        print(
            f"{each.row.title}: {each.length.value:.3f} in {own_s:.2f} s; live {estimate_text(live_length, '.3f')} in "
            f"{live_s:.1f} s, ratio {live_s / own_s:.1f}; with its baseline, {(live_s + plain_s) / own_s:.1f}"
        )
    print(*curve.verdict, sep="\n")


def costs(folder: Path, count: int) -> tuple[float, float]:
    """Seconds for each checkpoint of a job on short prompts, and for one run of the Training page's script."""
    for step in range(1, count + 1):
        path = shutil.copytree(DEMO_FOLDER, folder / f"checkpoint-{step}") / "model.safetensors"
        with path.open("r+b") as file:
            file.seek(-2, os.SEEK_END)
            file.write((1000 * count % 8192 + step).to_bytes(2, "little"))  # No two are the same.
    job, times = start_job(TRAINING, request_for(folder, 5, 8)), dict[str, float]()

    def note_time(stage: str, _fraction: float | None) -> None:
        times.setdefault(stage, time.perf_counter())

    job.wait(note_time)
    step, started = min(
        (int(stage.split()[-1]), at) for stage, at in times.items() if re.fullmatch(r"Scoring step (?!1$)\d+", stage)
    )
    each_s = (time.perf_counter() - started) / (count + 1 - step)

    page = AppTest.from_file(ENTRY_SCRIPT, default_timeout=120)
    page.query_params["target"] = DEMO_TARGET
    page.run().switch_page("../pages/training.py").run()
    started = time.perf_counter()
    training_charts(job.result().curve)
    page.run()
    return each_s, time.perf_counter() - started


def main(scratch: Path, folder: Path) -> None:
    os.environ["DFLASH_LENS_HOME"] = str(scratch / "home")
    beside_live_runs(folder)
    for count in (20, 200):
        each_s, page_s = costs(scratch / str(count), count)
        print(f"{count} checkpoints: {each_s:.3f} s each; the page's script with new charts, {page_s:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), Path(sys.argv[1]).resolve())
