"""`dflash-lens plan`."""

import json
import shlex

import pytest

from dflash_core.pair.examples import SHAPES_DRAFTER, SHAPES_TARGET
from tests.support.jobs import after

PLAN = ["plan", SHAPES_DRAFTER, "--target", SHAPES_TARGET]


def test_each_engine_gets_a_verdict_and_a_command_with_its_limits(lens):
    asked = ["--gpu-memory-gb", 80, "--concurrency", 16, "--context-length", 4096, "--drafts", 15, "--json"]
    one, two = (lens(*PLAN, *asked, "--gpus", count).json["engines"] for count in (1, 2))
    assert {name: engine["fits"] for name, engine in one.items()} == {
        "torch": True,
        "vllm": False,
        "sglang": False,
        "llamacpp": False,
    }
    assert all(engine["fits"] for engine in two.values())
    assert 100e9 < one["sglang"]["need_bytes"] < one["vllm"]["need_bytes"] < two["vllm"]["need_bytes"] < 115e9
    vllm, sglang = two["vllm"]["command"], two["sglang"]["command"]
    wanted = ["4096", "16", "2"]
    assert [after(flag, vllm) for flag in ("--max-model-len", "--max-num-seqs", "--tensor-parallel-size")] == wanted
    assert [after(flag, sglang) for flag in ("--context-length", "--max-running-requests", "--tp-size")] == wanted
    assert "--no-enable-prefix-caching" in vllm and "--disable-radix-cache" in sglang


def test_it_says_that_it_is_arithmetic(lens):
    outcome = lens(*PLAN, "--card", "nvidia h100 80GB HBM3")
    assert "not a measurement" in outcome.out and "vLLM: fits." in outcome.out and "1 × H100" in outcome.out


def test_with_no_card_named_it_plans_for_the_memory_that_is_free_here(lens, gpus):
    assert "Name the card" in lens(*PLAN).err
    gpus({"used_gib": 30})
    assert not any(engine["fits"] for engine in lens(*PLAN, "--json").json["engines"].values())
    gpus({"used_gib": 10})
    vllm = lens(*PLAN, "--json").json["engines"]["vllm"]
    assert (vllm["fits"], after("--gpu-memory-utilization", vllm["command"])) == (True, "0.86")


def test_a_command_names_the_drafter_only_where_a_server_can_load_it_as_it_is(lens, drafter, target, tmp_path):
    def served(given, *options):
        outcome = lens("plan", given, "--target", target, "--card", "L4", *options)
        line = next(line for line in outcome.out.splitlines() if "vllm serve" in line)
        return json.loads(shlex.split(line)[-1])["model"], "`export` it" in outcome.err

    lens("export", drafter, "--target", target, "-o", folder := tmp_path / "it's exported")
    assert served(folder) == (str(folder), False)
    assert served(drafter) == served(folder, "--set", "block_size=4") == ("EXPORTED_DRAFTER", True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--card", "H1000"], "not among the known cards"),
        (["--card", "H100", "--gpu-memory-gb", 80], "not by both"),
        (["--gpu-memory-gb", "nan"], "cannot be nan"),
        (["--gpu-memory-gb", -1], "cannot be -1"),
        (["--card", "H100", "--concurrency", 0], "concurrency"),
        (["--card", "H100", "--drafts", 0], "Drafts a step must be at least 1, not 0 (--drafts)"),
        (["--card", "H100", "--context-length", 300_000], "beyond the target's 262,144 positions"),
        (["--card", "H100", "--kv-cache-dtype", "int3"], "KV cache dtype must be"),
    ],
)
def test_bad_input_names_its_cause(lens, options, cause):
    outcome = lens(*PLAN, *options)
    assert (outcome.status, outcome.out, cause in outcome.err) == (2, "", True), outcome.err


def test_the_longest_context_is_the_last_that_fits_and_a_quantised_cache_lengthens_it(lens):
    def planned(*asked):
        work = ["--target", SHAPES_TARGET, "--gpu-memory-gb", 64, "--json", *asked]
        return lens("plan", *work).json["engines"]

    plain, quantised = planned(SHAPES_DRAFTER), planned(SHAPES_DRAFTER, "--kv-cache-dtype", "Q8_0")
    longest = plain["llamacpp"]["longest_context"]
    assert 4096 < longest["drafter"] < longest["mtp"] < longest["none"] < 262144
    for contender, tokens in (([SHAPES_DRAFTER], longest["drafter"]), (["--method", "mtp"], longest["mtp"])):
        fits = [planned(*contender, "--context-length", each)["llamacpp"]["fits"] for each in (tokens, tokens + 1)]
        assert fits == [True, False]
    assert quantised["llamacpp"]["longest_context"]["drafter"] > 1.7 * longest["drafter"]
    assert "-ctk q8_0 -ctv q8_0" in " ".join(quantised["llamacpp"]["command"])
    assert quantised["vllm"]["fits"] is False and "no q8_0 cache" in quantised["vllm"]["verdict"]
    assert "fp8_e4m3" in planned(SHAPES_DRAFTER, "--kv-cache-dtype", "fp8", "--gpus", 2)["sglang"]["command"]
