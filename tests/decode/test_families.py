"""DSpark, EAGLE-3, MTP and n-gram lookup on the built-in engine and by replay."""

import re
import shutil
from functools import cache

import pytest
import torch
from safetensors.torch import load_file, save_file

from dflash_core.benchmark.request import BenchRequest
from dflash_core.checkpoint.files import no_progress
from dflash_core.decode.drafters.ngram import NgramLookup
from dflash_core.decode.load_target import load_target
from dflash_core.decode.speculation import Speculation
from dflash_core.kinds import load_results
from dflash_core.pair.pair import open_model, open_pair
from dflash_core.replay.sources import builtin
from dflash_core.runs.request import Method, Sampling
from scripts.reporter import MemoryReporter, run_benchmark
from tests.support.families import CASES, family_drafter
from tests.support.ggufs import tiny_target
from tests.support.in_process import ran
from tests.support.jobs import asking, steps_of
from tests.support.tiny import generated

WORK = {"prompts": asking("ab", "hello there", "a b a b a"), "max_new_tokens": 40, "dtype": "float32"}
TARGETS = ["qwen3", "qwen3.5"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    for family in (*TARGETS, "qwen3.5 moe"):
        tiny_target(folder / family, family, mtp="3.5" in family)
    for case in CASES:
        family_drafter(folder / case, folder / "qwen3", case)
    return folder


def measured(folder, target, case, **options):
    if case in CASES:
        return ran(open_pair(str(folder / case), str(folder / target)), **WORK | options)
    run_benchmark(
        BenchRequest(target=str(folder / target), contenders=[{"method": case}], **WORK | options),
        reporter := MemoryReporter(),
    )
    return reporter


@cache
def answers_of(folder):
    stock, chat = load_target(open_model(str(folder)), torch.float32, no_progress, pack=False)
    return [generated(stock.model, chat.encode(prompt, {}), WORK["max_new_tokens"]) for prompt in WORK["prompts"]]


def accepted_steps(reporter):
    return [count for record in reporter.records if record.acceptance for count in record.acceptance.by_step]


@pytest.mark.usefixtures("shared_traces")
@pytest.mark.parametrize(
    ("target", "case"),
    [
        *(("qwen3", case) for case in (*CASES, "ngram")),
        *(("qwen3.5", case) for case in ("dspark rnn", "eagle3", "mtp", "ngram")),
        ("qwen3.5 moe", "mtp"),
    ],
)
def test_output_is_generates_and_replay_takes_the_live_steps(folder, target, case):
    live, replayed = (measured(folder, target, case, engine=engine) for engine in ("torch", "replay"))
    assert [record.token_ids for record in live.records] == [
        answers_of(folder / target)[r.prompt] for r in live.records
    ]
    assert steps_of(replayed) == steps_of(live)
    assert min(accepted_steps(live)) == 0 and max(accepted_steps(live)) > 1, (
        "too few drafts are accepted to prove anything"
    )


@pytest.mark.usefixtures("shared_traces")
@pytest.mark.parametrize(
    ("target", "case"), [("qwen3", "dspark"), ("qwen3.5", "eagle3"), ("qwen3.5", "mtp"), ("qwen3", "ngram")]
)
def test_sampled_output_is_plain_decodings_and_replay_follows_it(folder, target, case):
    options = {"sampling": Sampling(temperature=0.25, seed=5), "draft_lengths": [1, 6]}
    live, replayed = (measured(folder, target, case, engine=engine, **options) for engine in ("torch", "replay"))
    plain = {record.prompt: record.token_ids for record in live.records if record.variant.is_baseline}
    assert all(record.token_ids == plain[record.prompt] for record in live.records)
    assert [plain[index] for index in sorted(plain)] != answers_of(folder / target)
    assert steps_of(replayed) == steps_of(live) and sum(accepted_steps(live)) > 5


@pytest.mark.usefixtures("shared_traces")
def test_a_least_confidence_cuts_blocks_short(folder):
    def drafted(reporter):
        return sum(record.acceptance.drafted for record in reporter.records if record.acceptance)

    live, replayed = (
        measured(folder, "qwen3", "dspark", engine=each, min_confidence=0.3) for each in ("torch", "replay")
    )
    assert steps_of(replayed) == steps_of(live)
    assert 0 < drafted(live) < 0.8 * drafted(measured(folder, "qwen3", "dspark", engine="replay"))
    assert live.records[0].token_ids == answers_of(folder / "qwen3")[0]


@pytest.mark.parametrize(
    ("case", "option", "cause"),
    [("eagle3", "--min-confidence", "a confidence head"), ("dspark", "--tree-budget", "Only a DFlash drafter")],
)
def test_an_option_that_the_family_cannot_use_is_refused(lens, folder, case, option, cause):
    outcome = lens("bench", folder / case, "--target", folder / "qwen3", option, 1)
    assert outcome.status == 2 and cause in outcome.err


def test_an_mtp_head_with_a_tensor_that_would_be_ignored_is_refused(lens, folder, tmp_path):
    weights = shutil.copytree(folder / "qwen3.5", tmp_path / "target") / "model.safetensors"
    save_file(
        {name: each.clone() for name, each in load_file(weights).items()} | {"mtp.gate.weight": torch.ones(3)}, weights
    )
    outcome = lens("bench", "--target", weights.parent, "--method", "mtp")
    assert outcome.status == 2 and "mtp.gate.weight" in outcome.err


def test_a_lookup_proposes_what_followed_the_longest_match():
    text = NgramLookup().begin(1, 20)
    text.extend(None, torch.tensor([2, 7, 3, 1, 2, 8, 9, 3, 1, 2]))
    tree, _ = text.propose(torch.tensor([2]), Speculation(NgramLookup(), 3), room=5)
    assert tree.tokens.tolist() == [2, 8, 9, 3]


def test_one_command_sets_every_family_side_by_side(lens, folder):
    asked = [folder / "dspark", folder / "eagle3", "--target", folder / "qwen3.5", "--limit", 5, "--max-new-tokens", 12]

    (choice,) = lens("choose", *asked, "--drafts", "1,2", "--json").json["choices"]

    contenders = {each["variant"]["method"]: each for each in choice["contenders"]}
    assert contenders.keys() == {"dspark", "eagle3", "mtp", "ngram"} and choice["by"] == "speedup"
    for method, each in contenders.items():
        own = [s.speedup.value for s in load_results(1).summaries if s.variant.method == method]
        assert len(own) == 2 and each["speedup"]["value"] == max(own)
        assert each["draft_s"]["value"] > 0 and each["by_position"] and each["by_category"]
    best = load_results(1).best.variant.contender  # Timings decide which one that is, and whether it is clear.
    assert re.search(f"{best}, the best of 4|Inconclusive: {best}, tied with", lens("runs", "list").out)


def test_by_replay_the_target_loads_once_for_all_of_them(folder, monkeypatch):
    loads, load = [], builtin.load_target
    monkeypatch.setattr(builtin, "load_target", lambda *arguments: loads.append(1) or load(*arguments))
    others = {"others": [str(folder / "eagle3"), Method.MTP, Method.NGRAM]}
    long_prompt = {"prompts": asking("ab" * 150)}  # Only the taps of such a prompt are kept.
    reporter = measured(folder, "qwen3.5", "dspark", engine="replay", **others | long_prompt)
    assert len(loads) == 1 and len({record.variant.method for record in reporter.records}) == 4
