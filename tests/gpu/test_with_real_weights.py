"""These need what a bare machine lacks, and skip without it."""

import gc
import shlex
import shutil

import pytest
from huggingface_hub import try_to_load_from_cache

from dflash_core.api import export_drafter, generate_config, open_pair
from dflash_core.benchmark.report import summary_rows
from dflash_core.benchmark.summary import summarise
from dflash_core.decode.fixed.preparing import CAPTURED, EAGER
from dflash_core.engines.serving import plan_engines, setting_for
from dflash_core.hardware.cards import cards_of, sized_card
from dflash_core.hardware.gpus import visible_gpus
from dflash_core.kinds import load_results
from dflash_core.pair.examples import DEMO_TARGET
from dflash_core.prompts.given import default_prompts
from dflash_core.runs.contender import Contender
from scripts.dashboard import free_port
from scripts.served import served_by
from tests.support.in_process import ran, request_for
from tests.support.jobs import ended, start_benchmark

MOST_REQUESTS = 16


def test_the_builtin_engine_answers_as_the_authors_package_does(record_property):
    pytest.importorskip("dflash")
    if not try_to_load_from_cache(DEMO_TARGET, "model.safetensors"):
        pytest.skip(f"{DEMO_TARGET} is not in the Hub's cache")
    from scripts.benchmarks.engine import compare

    record_property("figures", figures := compare(2, 24, "float32"))
    assert figures["the same answers"]


def test_vllm_starts_with_as_many_requests_as_the_plan_allows(request, device, tmp_path, record_property):
    if not request.config.option.pair or not shutil.which("vllm"):
        pytest.skip("it needs --pair, and vllm on the PATH")
    pair, is_rehearsal = open_pair(*request.config.option.pair), device.type == "cpu"
    config, port = generate_config(pair), free_port()
    setting = setting_for(Contender.of(pair, config), dtype="float32" if is_rehearsal else None)
    plans = plan_engines(
        Contender.of(pair, config), setting, [sized_card(8)] if is_rehearsal else cards_of(visible_gpus())
    )
    plan = next(plan for plan in plans if plan.engine.name == "vllm")
    assert plan.fits, plan.verdict
    plan = plan.changed(concurrency=min(MOST_REQUESTS, plan.most_requests(setting.drafts)))
    command = plan.command(str(export_drafter(pair, config, tmp_path / "drafter")))
    record_property("command", line := shlex.join([*command, "--port", str(port)]))
    with served_by(line, port, tmp_path / "log") as url:
        reporter = ran(pair, engine="vllm", url=url, prompts=default_prompts(pair)[:4], max_new_tokens=64)
    (_, counted), (summary,) = reporter.facts.counted[0], summarise(reporter.records)
    record_property("figures", counted.model_dump() | {"tokens_per_s": summary.tokens_per_s.value})
    assert counted.accepted > 0


def test_eager_captured_and_vllm_side_by_side(request, capturing, record_property):
    """Each runs the same prompts with its own baseline. Times are recorded, never judged."""
    if not request.config.option.pair:
        pytest.skip("it needs --pair")
    pair, found = open_pair(*request.config.option.pair), {}
    work = {"prompts": default_prompts(pair)[:4], "max_new_tokens": 16 if request.config.option.rehearse else 128}
    if shutil.which("vllm"):  # First, while this process holds least of the card.
        run = ended(start_benchmark(request_for(pair, engine="vllm", **work)))
        assert run.status == "finished", run.error
        found["vLLM"] = load_results(run.id).records
    for how in (EAGER, CAPTURED):
        capturing(how == CAPTURED)
        reporter = ran(pair, **work)
        assert reporter.facts.decoding_step == how, reporter.notes
        found[how] = reporter.records
        gc.collect()
    for name, records in found.items():
        record_property(name, summary_rows(summarise(records)))
    assert all(summarise(records)[0].acceptance_length.value > 1 for records in found.values())
