"""Trained drafters from their bare files, with the real target."""

import json
import shutil
import weakref
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from dflash_core.api import generate_config, open_pair
from dflash_core.benchmark.summary import summarise
from dflash_core.benchmark.weak_spots import token_kind
from dflash_core.calibration import calibrate as calibration
from dflash_core.calibration.block_dimensions import embedding_scale_dimensions
from dflash_core.calibration.request import CalibrationRequest
from dflash_core.calibration.settings_found import Certainty
from dflash_core.families.base.fields import TARGET_KEY
from dflash_core.kinds import load_results
from dflash_core.origins import Origin
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_FOLDER, DEMO_PROMPTS, DEMO_TARGET
from dflash_core.prompts.prompt import SHIPPED_PROMPTS
from dflash_core.prompts.reading import load_prompts
from dflash_core.replay import trace
from dflash_core.replay.sources import builtin
from dflash_core.store import runs
from scripts.demo_prompts import TRAINED
from scripts.reporter import MemoryReporter
from tests.support.files import write_json
from tests.support.in_process import ran
from tests.support.jobs import asking, calibration_of
from tests.support.tiny import tiny_pair

MOST_TIED_LAYERS = 13  # Of the target's 30, for an early slot.
MOST_TIED_MASK_TOKENS = 20  # The target has about so many tokens that it was never trained on.
pytestmark = pytest.mark.usefixtures("shared_traces")


def calibrated(lens, weights, prompts, output, *options, new_tokens=24):
    limits = ["--max-new-tokens", new_tokens, "--dtype", "float32", *options]
    outcome = lens("calibrate", weights, "--target", DEMO_TARGET, "--prompts", prompts, "-o", output, *limits)
    return outcome, calibration_of(runs.recent_runs()[0])


def replayed(folder, config, prompts, **options):
    pair = open_pair(str(folder), DEMO_TARGET)
    reporter = ran(pair, engine="replay", config=config, prompts=prompts, max_new_tokens=88, **options)
    return [summary.acceptance_length.value for summary in summarise(reporter.records)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["demo", "full", "sliding"])
def test_hidden_settings_are_recovered(lens, request, tmp_path, name):
    folder = DEMO_FOLDER if name == "demo" else request.getfixturevalue("reference") / "probe" / name
    prompts = DEMO_PROMPTS if name == "demo" else folder.parent / "prompts.jsonl"
    bare, output = shutil.copy(folder / "model.safetensors", tmp_path), tmp_path / "found.json"
    truth, guessed = (generate_config(open_pair(str(drafter), DEMO_TARGET)) for drafter in (folder, bare))
    assert guessed["target_layer_ids"] != truth["target_layer_ids"]

    outcome, found = calibrated(lens, bare, prompts, output, new_tokens=88)
    assert outcome.status == 0, outcome.err
    results = {result.name: result for result in found.results}
    wanted = {f"target_layer_ids[{slot}]": layer for slot, layer in enumerate(truth["target_layer_ids"])}
    config = found.applied_to(guessed)
    assert config["target_layer_ids"] == truth["target_layer_ids"]
    assert all(len(results[field].equals) <= MOST_TIED_LAYERS for field in wanted), results
    mask = results["mask_token_id"]
    assert truth["mask_token_id"] in (mask.value, *mask.equals) and len(mask.equals) <= MOST_TIED_MASK_TOKENS
    assert list(results.values())[len(wanted) - 1].certainty is Certainty.MEASURED
    is_measured = all(results[field].certainty is Certainty.MEASURED for field in wanted)
    is_open = any(results[field].certainty is Certainty.UNDETERMINED for field in wanted)
    origin = Origin.MEASURED if is_measured else Origin.GUESS if is_open else Origin.TIED
    assert config.origins["target_layer_ids"].origin is origin
    assert json.loads(output.read_text()) == config.document
    assert config.document[TARGET_KEY]["name"] == DEMO_TARGET
    assert (config["rope_theta"], config.spec.masks) == (truth["rope_theta"], truth.spec.masks)
    if name == "sliding":
        assert all(abs(window - 24) <= 3 for window in results["sliding_window"].equals)
        for field in ("mask_token_id", "layer_types"):
            assert (results[field].certainty, config.origins[field].origin) == (Certainty.MEASURED, Origin.MEASURED)
    else:
        assert "untested" in results["sliding_window"].evidence
        assert results["sliding_window"].value is None

    held_out = [load_prompts(prompts)[index] for index in found.held_out_prompts]
    (true_length,) = replayed(folder, truth, held_out)
    assert replayed(folder, config, held_out, draft_lengths=[7]) == [pytest.approx(true_length, rel=0.02)]
    assert found.after.value >= 0.98 * true_length


@pytest.mark.slow
@pytest.mark.parametrize("family", ["dspark", "eagle3"])
def test_the_other_families_draft_well_and_their_hidden_settings_are_recovered(lens, tmp_path, family):
    folder, output = TRAINED / family, tmp_path / "found.json"
    bare = shutil.copy(folder / "model.safetensors", tmp_path)
    truth, guessed = (generate_config(open_pair(str(drafter), DEMO_TARGET)) for drafter in (folder, bare))
    assert guessed["target_layer_ids"] != truth["target_layer_ids"] and Path(bare).stat().st_size <= 12e6
    assert replayed(folder, truth, load_prompts(DEMO_PROMPTS))[0] >= {"dspark": 3.2, "eagle3": 2.45}[family]

    outcome, found = calibrated(lens, bare, DEMO_PROMPTS, output, new_tokens=88)
    assert outcome.status == 0, outcome.err
    results = {result.name: result for result in found.results}
    wanted = {f"target_layer_ids[{slot}]": layer for slot, layer in enumerate(truth["target_layer_ids"])}
    wanted |= {name: truth[name] for name in ("mask_token_id", "sample_from_anchor") if name in truth.stated.fields}
    for name, value in wanted.items():
        assert value in (results[name].value, *results[name].equals), results[name]
    assert set(results["target_layer_ids[2]"].equals) <= {27}  # It is 28.
    assert len(results["target_layer_ids[1]"].equals) <= MOST_TIED_LAYERS  # They make little use of their first tap.


@pytest.mark.slow
def test_the_demo_drafts_well_and_a_tree_does_better():
    config = generate_config(open_pair(str(DEMO_FOLDER), DEMO_TARGET))
    chain, tree = replayed(DEMO_FOLDER, config, load_prompts(DEMO_PROMPTS), tree_budgets=[16])
    assert chain >= 3.05 and tree >= 3.7


@pytest.mark.slow
def test_a_replay_says_what_was_proposed_and_exports_its_hardest_prompts(lens, tmp_path):
    outcome = lens(
        "bench", DEMO_DRAFTER, "--target", DEMO_TARGET, "--engine", "replay", "--max-new-tokens", 88, "--json"
    )
    found, results = outcome.json["weak_spots"], load_results(1)
    lengths = [each["acceptance_length"]["value"] for each in found["prompts"]]
    assert lengths == sorted(lengths) and len(lengths) == 24 and found["prompts"][0]["is_slower_than_plain"] is None
    worst = found["prompts"][0]
    for each in worst["rejections"]:
        assert each["proposed"] != each["wanted"]
        assert worst["text"][each["offset"] :].startswith(each["wanted"]) or token_kind(each["wanted"]) == "special"
    totals = {
        (sum(each["rejected"] for each in found[key]), sum(each["judged"] for each in found[key]))
        for key in ("by_position", "by_context", "by_kind")
    }
    assert len(totals) == 1 and totals.pop()[0] == sum(len(each.rejections) for each in results.records) > 100

    path = tmp_path / "hard.jsonl"
    assert lens("runs", "hardest", 1, "--count", 3, "-o", path).status == 0
    exported = load_prompts(path)
    assert [each.text for each in exported] == [
        results.request.prompts[each["prompt"]].text for each in found["prompts"][:3]
    ]
    assert exported[0].answer == worst["text"] and "Kind of token" in lens("runs", "show", 1).out


def refused(outcome, found, output):
    assert (outcome.status, outcome.out, output.exists(), found.results) == (1, "", False, [])
    return "does not seem to be trained for this target or these prompts" in outcome.err


@pytest.mark.slow
def test_random_weights_get_no_config(lens, tmp_path):
    torch.manual_seed(0)
    trained = load_file(DEMO_FOLDER / "model.safetensors")
    weights = {name: w if "norm" in name else torch.randn_like(w) * 0.02 for name, w in trained.items()}
    save_file(weights, bare := tmp_path / "random.safetensors")
    output = tmp_path / "found.json"
    assert refused(*calibrated(lens, bare, DEMO_PROMPTS, output, "--limit", 10), output)


@pytest.mark.slow
def test_prompts_unlike_its_training_get_no_config(lens, reference, tmp_path):
    unlike = [p for p in load_prompts(SHIPPED_PROMPTS) if p.category in ("chat", "other languages")]
    unlike += asking("Name a river.", "Wie geht es dir?", "Tell me of rain.", "Describe a cat.")
    prompts, output = tmp_path / "prompts.jsonl", tmp_path / "found.json"
    prompts.write_text("\n".join(prompt.model_dump_json() for prompt in unlike))
    assert refused(*calibrated(lens, reference / "probe" / "full", prompts, output, "--bare"), output)


@pytest.mark.slow
def test_a_long_prompt_keeps_only_the_taps_and_a_stated_value_needs_a_clear_win(lens, tmp_path, recorded):
    short = load_prompts(DEMO_PROMPTS)[:10]
    filler = " ".join(prompt.text for prompt in load_prompts(DEMO_PROMPTS))[:1200]
    rows = [{"messages": p.messages} for p in short] + [{"prompt": f"{filler}\n{p.text}"} for p in short[:2]]
    prompts = tmp_path / "prompts.json"
    prompts.write_text(json.dumps(rows))
    before = set(recorded.glob("*/*"))
    outcome, found = calibrated(lens, DEMO_FOLDER, prompts, tmp_path / "found.json")
    assert found.results, outcome.err

    long = [trace for trace in map(load_file, set(recorded.glob("*/*")) - before) if len(trace.get("tokens", [])) > 256]
    assert [set(trace) for trace in long] == [{"tokens", "layer.6", "layer.15", "layer.22", "layer.28"}] * 2
    truth = generate_config(open_pair(str(DEMO_FOLDER), DEMO_TARGET))
    results = {result.name: result for result in found.results}
    assert results["mask_token_id"].certainty is Certainty.TIED
    assert found.applied_to(truth).spec == truth.spec


def test_nothing_of_the_drafter_or_the_target_is_held_when_the_target_loads_again(tmp_path, monkeypatch, home):
    (home / "traces").unlink()  # A shared trace may have every layer already.
    made, held = [], []

    def watch(module, name, tensors_of):
        real = getattr(module, name)

        def watched(*arguments):
            if name == "load_target":
                held.append(sum(tensor() is not None for tensor in made))
            result = real(*arguments)
            made.extend(map(weakref.ref, tensors_of(result)))
            return result

        monkeypatch.setattr(module, name, watched)

    watch(builtin, "load_target", lambda loaded: [loaded[0].embedding])
    watch(trace.Trace, "embedding_and_lm_head", tuple)
    watch(calibration, "read_weights", dict.values)
    monkeypatch.setattr(calibration, "USEFUL_LENGTH", 0)  # A random drafter would end the search early.
    pair = tiny_pair(tmp_path, "qwen3")
    # A long prompt keeps only the starting taps, so the search's winner needs the target once more.
    request = CalibrationRequest(prompts=asking(*(f"5 9 {n}" for n in range(10)), "9 " * 300), max_new_tokens=6)
    start = generate_config(pair).with_values({"target_layer_ids": [1, 2]})
    calibration.calibrate(request, pair, start, MemoryReporter())
    assert held == [0, 0]


def test_too_few_prompts_are_refused_before_the_target_runs_and_too_many_are_named(lens, tmp_path):
    pair = tiny_pair(tmp_path, "qwen3")
    asked = ["calibrate", pair.drafter.checkpoint.location, "--target", pair.target.checkpoint.location]

    def given(texts):
        return lens(*asked, "--prompts", write_json(tmp_path / "prompts.json", texts), "--max-new-tokens", 4)

    short = [f"5 {number}" for number in range(70)]
    for texts in (short[:9], short[:5] * 4, [*short[:9], "9 " * 300]):
        outcome = given(texts)
        assert outcome.status == 2 and "at least 10 different prompts" in outcome.err
    assert not runs.recent_runs()
    assert "takes the first 64 different prompts, and leaves out the other 6" in given(short).err


@pytest.mark.slow
def test_a_wrong_embedding_scale_is_measured_and_replaced(lens, tmp_path):
    """The demo's drafter was trained on the stored rows. 24 is the root of its hidden size."""
    output = tmp_path / "found.json"
    outcome, found = calibrated(lens, DEMO_FOLDER, DEMO_PROMPTS, output, "--set", "input_embedding_scale=24")
    assert outcome.status == 0, outcome.err
    origin = json.loads(output.read_text())["dflash_lens_origins"]["input_embedding_scale"]
    assert (origin["value"], origin["origin"]) == (1, "measured") and found.after.value > found.before.value


@pytest.mark.parametrize(("family", "scales"), [("gemma3", [[1, 32**0.5]]), ("llama", [])])
def test_the_embeddings_scale_is_searched_where_the_target_scales_its_own(tmp_path, family, scales):
    pair = tiny_pair(tmp_path, family)
    spec = generate_config(pair).spec
    assert [
        [c.value for c in each.candidates(spec)] for each in embedding_scale_dimensions(pair.target, spec)
    ] == scales
