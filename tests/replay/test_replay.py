import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from dflash_core.api import InputError, generate_config, open_pair
from dflash_core.benchmark import report
from dflash_core.benchmark.library_ranking import ranking_request
from dflash_core.decode.load_target import load_target
from dflash_core.kinds import load_results
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_FOLDER, DEMO_PROMPTS, DEMO_TARGET
from dflash_core.prompts.prompt import Prompt
from dflash_core.prompts.reading import load_prompts
from dflash_core.replay.sources import builtin
from tests.support.in_process import ran, request_for
from tests.support.jobs import asking, start_benchmark, steps_of
from tests.support.tiny import generated, random_weights, save_target, tiny_model, tiny_pair, tiny_spec


@pytest.mark.slow
@pytest.mark.usefixtures("shared_traces")
def test_the_demo_decodes_as_transformers_does_and_replay_follows_it_step_for_step():
    pair, prompts = open_pair(DEMO_DRAFTER, DEMO_TARGET), load_prompts(DEMO_PROMPTS)[2:4]
    options = {"prompts": prompts, "max_new_tokens": 48, "tree_budgets": [12]}
    live, replayed = ran(pair, engine="torch", **options), ran(pair, engine="replay", **options)
    assert len(steps_of(live)) == 4
    assert steps_of(replayed) == steps_of(live)
    assert {record.total_s for record in replayed.records} == {None}

    stock, chat = load_target(pair.target.checkpoint, torch.float32, lambda *_: None, pack=False)
    answers = [generated(stock.model, chat.encode(prompt, {}), 48) for prompt in prompts]
    assert [record.token_ids for record in live.records] == [answers[record.prompt] for record in live.records]


@pytest.mark.usefixtures("shared_traces")
def test_checkpoints_are_ranked_and_a_new_bare_one_joins_under_the_same_config(lens, tmp_path):
    trained = load_file(DEMO_FOLDER / "model.safetensors")
    for step, noise in ((100, 0.05), (200, 0.0)):
        (folder := tmp_path / "training" / f"checkpoint-{step}").mkdir(parents=True)
        save_file({name: w + noise * torch.randn_like(w) for name, w in trained.items()}, folder / "model.safetensors")
    options = [
        "--rank-with",
        tmp_path / "training",
        "--limit",
        4,
        "--max-new-tokens",
        88,
        "--dtype",
        "float32",
        "--json",
    ]
    found = lens("bench", DEMO_DRAFTER, "--target", DEMO_TARGET, "--engine", "replay", *options).json
    assert (found["tokens_per_s"], found["speedup"], found["identical_outputs"]) == (None, None, None)
    lengths = {v["variant"]["checkpoint"]: v["acceptance_length"]["value"] for v in found["variants"]}
    early, late = (next(length for name, length in lengths.items() if step in name) for step in ("100", "200"))
    assert early < late == lengths["Demo drafter"]

    newcomer = open_pair(shutil.copy(DEMO_FOLDER / "model.safetensors", tmp_path), DEMO_TARGET)
    request = ranking_request(newcomer, generate_config(newcomer), [])
    assert (len(request.contenders), len(request.prompts)) == (4, 4)
    assert request.first_drafter.config["dflash_config"]["target_layer_ids"] == [6, 15, 22, 28]


@pytest.fixture
def hybrid(tmp_path):
    return tiny_pair(tmp_path, "qwen3.5")


TINY = {"prompts": asking("5 9 2 7", "1 8", "44 3 60"), "max_new_tokens": 30, "draft_lengths": [3]}


@pytest.mark.parametrize("family", ["qwen3.5", "qwen3.5 moe"])
def test_a_live_tree_on_a_hybrid_takes_replays_steps(family, tmp_path):
    hybrid = tiny_pair(tmp_path, family)
    replayed = steps_of(ran(hybrid, engine="replay", tree_budgets=[60], **TINY))
    assert replayed == steps_of(ran(hybrid, engine="torch", tree_budgets=[60], **TINY))
    chains = {key: steps for key, steps in replayed.items() if not key[0].tree_budget}
    accepted = [sum(a.accepted for _, a, _ in each.values()) for each in (chains, replayed)]
    assert accepted[1] - accepted[0] > accepted[0]


def test_a_trace_is_reused_without_the_target_until_something_changes(hybrid, monkeypatch):
    first = ran(hybrid, engine="replay", **TINY)
    monkeypatch.setattr(builtin, "load_target", lambda *_: 1 / 0)
    assert ran(hybrid, engine="replay", **TINY).records == first.records
    with pytest.raises(ZeroDivisionError):
        ran(hybrid, engine="replay", **TINY | {"max_new_tokens": 31})
    save_target(tiny_model("qwen3.5", initializer_range=0.2), hybrid.target.checkpoint.files.local_folder)
    with pytest.raises(ZeroDivisionError):
        ran(hybrid, engine="replay", **TINY)


def test_an_offloaded_target_traces_the_files_answers_and_says_that_they_are_approximate(hybrid, monkeypatch):
    exact = ran(hybrid, engine="replay", tree_budgets=[60], **TINY)
    answers = {record.prompt: " ".join(map(str, record.token_ids)) for record in exact.records}
    prompts = [Prompt(messages=prompt.messages, answer=answers[i]) for i, prompt in enumerate(TINY["prompts"])]
    on_disk, load = [], builtin.load_target

    def watched(*arguments):
        target, chat = load(*arguments)
        on_disk.extend(parameter.is_meta for parameter in target.model.parameters())
        return target, chat

    monkeypatch.setattr(builtin, "load_target", watched)
    monkeypatch.setattr("transformers.integrations.accelerate.get_max_memory", lambda *_, **__: {"cpu": 90_000})
    estimated = ran(hybrid, engine="replay", answers_from_file=True, tree_budgets=[60], **TINY | {"prompts": prompts})
    assert any(on_disk)
    assert steps_of(estimated) == steps_of(exact)
    assert "approximate" in estimated.notes[0]


@pytest.mark.parametrize("engine", ["torch", "replay"])
def test_weights_that_would_be_ignored_are_refused(hybrid, tmp_path, engine):
    drafter, target = tmp_path / "drafter.safetensors", hybrid.target.checkpoint.location
    (mask := tmp_path / "mask_embedding.pt").write_bytes(b"never opened")
    with pytest.raises(InputError, match=r"mask_embedding\.pt"):
        start_benchmark(request_for(open_pair(str(drafter), target), engine=engine, **TINY))
    mask.unlink()
    save_file(random_weights(tiny_spec()) | {"layers.0.gate.weight": torch.ones(3)}, drafter)
    with pytest.raises(InputError, match="gate"):
        start_benchmark(request_for(open_pair(str(drafter), target), engine=engine, **TINY))


def test_each_drafter_runs_under_its_own_config_and_a_bare_one_says_that_it_borrows(tmp_path):
    pair, first = tiny_pair(tmp_path, "qwen3"), tmp_path / "drafter.safetensors"
    (own := tmp_path / "own").mkdir()
    shutil.copy(first, own / "model.safetensors")
    config = generate_config(pair).with_values({"block_size": 3, "mask_token_id": 5, "target_layer_ids": [0, 2]})
    (own / "config.json").write_text(config.text)
    options = {"engine": "replay", "prompts": asking("5 9 2 7", "1 8", "9 " * 300), "max_new_tokens": 30}
    ranked = ran(pair, others=[str(own), shutil.copy(str(first), str(tmp_path / "bare.safetensors"))], **options)
    alone = ran(open_pair(str(own), str(tmp_path / "target")), **options)

    def steps(reporter, name):
        return [(r.variant.drafts, r.acceptance) for r in reporter.records if r.variant.checkpoint == name]

    assert steps(ranked, "own") == steps(alone, "") != steps(ranked, first.name) == steps(ranked, "bare.safetensors")
    borrowed, *guessed = ranked.notes
    assert "these borrowed that of drafter.safetensors: bare.safetensors. Any other ran under its own" in borrowed
    assert [note.partition(" ran on guesses")[0] for note in guessed] == [first.name, "bare.safetensors"]


def test_a_sweep_in_a_terminal_is_rows_names_its_best_and_suggests_the_other_thinking_mode(lens, tmp_path):
    tiny_pair(tmp_path, "qwen3")
    (tmp_path / "target" / "chat_template.jinja").write_text(
        "{{ messages[0].content }}{% if enable_thinking %} 7{% endif %}"
    )
    command = [tmp_path / "drafter.safetensors", "--target", tmp_path / "target", "--limit", 6, "--max-new-tokens", 24]
    outcome = lens("bench", *command, "--drafts", "1,2,3", "--tree-budget", "8,90", "--no-thinking")
    assert max(map(len, outcome.out.splitlines())) <= 120 and outcome.out.count("\nDFlash, ") == 2 * 9
    assert "Thinking off." in outcome.out and "Fastest: DFlash" in outcome.err and "with thinking on" in outcome.err
    found = report.as_json(load_results(1), records=False)
    speedups = [variant["speedup"]["value"] for variant in found["variants"][:9]]
    assert (found["speedup"], found["best"]["speedup"], found["best"]["by"]) == (
        max(speedups),
        max(speedups),
        "speedup",
    )
