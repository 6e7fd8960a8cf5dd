"""These need what a bare machine lacks, and skip without it."""

import shlex
import shutil

import pytest
from huggingface_hub import try_to_load_from_cache

from dflash_core.api import export_drafter, generate_config, open_pair
from dflash_core.engines.serving import plan_engines, setting_for
from dflash_core.jobs.kinds.benchmark import default_prompts
from dflash_core.measure.gpus import visible_gpus
from dflash_core.measure.summary import summarise
from dflash_core.pair.examples import DEMO_TARGET
from dflash_core.plan.cards import cards_of, sized_card
from scripts.dashboard import free_port
from tests.support.in_process import ran
from tests.support.local import served_by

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
    setting = setting_for(pair, config, dtype="float32" if is_rehearsal else None)
    plans = plan_engines(pair, config, setting, [sized_card(8)] if is_rehearsal else cards_of(visible_gpus()))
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
