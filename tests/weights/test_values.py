"""Statistics of values, their findings, and changes between checkpoints."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from dflash_core.checkpoint.files import no_progress
from dflash_core.checkpoint.values import require_finite
from dflash_core.errors import RunError
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_FOLDER
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import open_model, open_pair
from dflash_core.review.review import fixed, review_config
from dflash_core.store import runs
from dflash_core.weights.report import read_values
from tests.support.ggufs import exported, own_head
from tests.support.in_process import ran
from tests.support.jobs import asking
from tests.support.pages import rendered, text_of
from tests.support.values import DOWN, changed_copy, overwrite_keeping_times, with_nan


def report_of(path, tensors):
    save_file(tensors, path)
    return read_values(open_model(str(path)), no_progress)


@pytest.mark.parametrize("count", [50, 600_001])
@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float8_e4m3fn, torch.float8_e5m2]
)
def test_statistics_equal_torchs(tmp_path, dtype, count):
    values = torch.randn(count, generator=torch.Generator().manual_seed(0)) * 3 + 1
    values[:7], values[-2:] = 0, torch.nan
    stored = values.to(dtype)
    found, finite = report_of(tmp_path / "w.safetensors", {"w": stored}).tensors[0].values, stored.double()[:-2]
    assert (found.non_finite, found.min, found.max) == (2, finite.min(), finite.max())
    assert (found.rms, found.mean) == pytest.approx((finite.square().mean().sqrt().item(), finite.mean().item()))
    assert found.zero_share == pytest.approx((finite == 0).double().mean().item())
    assert found.histogram == pytest.approx(np.histogram(finite, 16)[0], abs=count * 0.003 * (dtype == torch.float32))
    with pytest.raises(RunError, match="NaN or infinite values in w"):
        require_finite(open_model(str(tmp_path / "w.safetensors")), no_progress)


FAULTS = {
    "NaN or infinite": ("error", with_nan),
    "Dead": ("warning", torch.zeros_like),
    "Looks untrained": ("warning", lambda w: torch.randn_like(w) * 0.02),
    "Looks untrained,": ("warning", lambda w: torch.nn.Linear(*w.shape[::-1]).weight.detach().to(w.dtype)),
    "overflow float16": ("warning", lambda w: w * 1e7),
    "duplicates": ("note", lambda _: load_file(DEMO_FOLDER / "model.safetensors")[DOWN.replace("1", "0")].clone()),
}


def test_a_trained_drafter_has_no_finding():
    assert read_values(open_model(DEMO_DRAFTER), no_progress).findings == []


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_its_only_finding(tmp_path, fault):
    torch.manual_seed(0)
    folder = changed_copy(DEMO_FOLDER, tmp_path / "drafter", {DOWN: FAULTS[fault][1]})
    (finding,) = read_values(open_model(str(folder)), no_progress).findings
    assert finding.severity == FAULTS[fault][0] and fault in finding.message and DOWN in finding.message


def test_a_d2t_that_holds_ids_is_an_error(tmp_path):
    head = own_head()
    assert not report_of(tmp_path / "sound.safetensors", head).findings
    ids = torch.tensor([5, 6, 64, 65, 66, 319])
    (finding,) = report_of(tmp_path / "ids.safetensors", head | {"d2t": ids}).findings
    assert (finding.severity, finding.field) == ("error", "d2t")
    assert "token ids" in finding.message and "leaves the vocabulary and disagrees with t2d" in finding.message


def test_the_command_reports_changes_and_reads_nothing_twice(lens, tmp_path):
    later = changed_copy(DEMO_FOLDER, tmp_path / "later", {DOWN: lambda w: w * 2})
    first, again = (lens("weights", later, "--against", DEMO_FOLDER, "--json") for _ in range(2))
    assert first.status == 0 and first.json == again.json and len(runs.recent_runs()) == 1
    assert {row["name"]: row["relative_change"] for row in first.json["tensors"] if not row["is_unchanged"]} == {
        DOWN: 1
    }
    assert first.json["findings"][0]["message"].startswith("Did not move") and first.json["is_duplicate"] is False
    assert "1 moved, by a median of 100%" in lens("runs", "show", 1).out

    shutil.copy(changed_copy(DEMO_FOLDER, tmp_path / "nan", {DOWN: with_nan}) / "model.safetensors", later)
    rewritten = lens("weights", later, "--against", DEMO_FOLDER)
    assert rewritten.status == 1 and f"error: 1 NaN or infinite value in {DOWN}" in rewritten.out


def test_a_copy_in_another_format_is_a_duplicate_and_a_quantised_one_is_near(tiny_ggufs, tmp_path):
    source = open_model(str(tiny_ggufs.drafter_folder))
    assert read_values(open_model(str(tiny_ggufs.drafter)), no_progress, source).is_duplicate
    q8 = exported(tiny_ggufs.drafter_folder, tiny_ggufs.target, tmp_path / "q8.gguf", "Q8_0")
    assert 0 < max(row.relative_change for row in read_values(open_model(str(q8)), no_progress, source).tensors) < 0.01


def test_non_finite_weights_stop_an_export_and_a_job_by_name(lens, tiny_ggufs, tmp_path):
    drafter, target = (
        changed_copy(tiny_ggufs.drafter_folder, tmp_path / "step-7", {DOWN: with_nan}),
        tiny_ggufs.target_folder,
    )
    assert "No value was read" in lens("check", drafter, "--target", target).out
    refused = lens("export", drafter, "--target", target, "-o", tmp_path / "out")
    assert refused.status == 1 and f"step-7 has NaN or infinite values in {DOWN}" in refused.err
    assert not (tmp_path / "out").exists()
    with pytest.raises(RunError, match=f"step-7 has NaN or infinite values in {DOWN}"):
        ran(open_pair(str(drafter), str(target)), prompts=asking("a"))
    broken = changed_copy(target, tmp_path / "broken", {f"model.{DOWN}": with_nan})
    failed = lens("bench", tiny_ggufs.drafter_folder, "--target", broken, "--limit", 1)
    assert failed.status == 1 and f"broken has NaN or infinite values in model.{DOWN}" in failed.err


@pytest.fixture
def fine_tune(tiny_ggufs, tmp_path):
    """As a merged LoRA leaves it: the norms are the same."""
    changes = dict.fromkeys((f"model.layers.{i}.self_attn.v_proj.weight" for i in (1, 2)), lambda w: w * 1.25)
    return changed_copy(tiny_ggufs.target_folder, tmp_path / "tuned", changes)


@pytest.mark.parametrize("layout", ["dflash", "speculators", "gguf"])
def test_the_review_warns_when_an_export_meets_another_target(lens, tiny_ggufs, fine_tune, tmp_path, layout):
    target, out = tiny_ggufs.target_folder, tmp_path / "out"
    assert lens("export", tiny_ggufs.drafter_folder, "--target", target, "-o", out, "--format", layout).status == 0
    narrower = changed_copy(
        target, tmp_path / "bf16", dict.fromkeys(load_file(target / "model.safetensors"), torch.Tensor.bfloat16)
    )

    def about_the_target(location):
        return [each for each in review_config(open_pair(str(out), str(location))) if each.field == "target"]

    assert not any(map(about_the_target, (target, narrower, tiny_ggufs.target)))
    assert [each.severity for each in about_the_target(target / "config.json")] == ["note"]
    (warning,) = about_the_target(fine_tune)
    assert warning.severity == "warning" and "a local target, and this target has other weights" in warning.message
    pair = open_pair(str(out), str(fine_tune))
    assert "target" not in [each.field for each in review_config(pair, fixed(generate_config(pair), warning))]


def test_two_targets_compare_at_the_tapped_layers(lens, tiny_ggufs, fine_tune):
    asked = ["--against", tiny_ggufs.target_folder, "--drafter", tiny_ggufs.drafter_folder, "--json"]
    rows = lens("weights", fine_tune, *asked).json["tensors"]
    assert {row["layer"] for row in rows} == {0, 2}
    assert [(row["layer"], row["relative_change"]) for row in rows if row["relative_change"]] == [
        (2, pytest.approx(0.25))
    ]


def test_a_file_replaced_with_the_same_size_and_time_is_read_again(lens, tmp_path):
    own, broken = (changed_copy(DEMO_FOLDER, tmp_path / name, {DOWN: f}) for name, f in (("a", abs), ("b", with_nan)))
    assert lens("weights", own).status == 0
    overwrite_keeping_times(own / "model.safetensors", (broken / "model.safetensors").read_bytes())
    assert lens("weights", own).status == 1


def test_a_comparison_counts_a_broken_reference_and_takes_a_true_median(tiny_ggufs, tmp_path):
    source, gate = tiny_ggufs.drafter_folder, DOWN.replace("down", "gate")
    later = changed_copy(source, tmp_path / "later", {"fc.weight": lambda w: w * 1.1, gate: lambda w: w * 1.5})
    reference = changed_copy(source, tmp_path / "reference", {DOWN: with_nan})
    report = read_values(open_model(str(later)), no_progress, open_model(str(reference)))
    assert report.findings[0].message == f"reference has 1 NaN or infinite value in {DOWN}."
    assert "show 1 error. 3 moved: 2 by a median of 30% and at most 50%" in report.verdict


@pytest.mark.parametrize("finder", ["weights", "reference", "export"])
def test_weights_in_which_a_nan_was_found_do_not_load_wherever_they_are(lens, tiny_ggufs, tmp_path, finder):
    sound, target = tiny_ggufs.drafter_folder, tiny_ggufs.target_folder
    drafter = changed_copy(sound, tmp_path / "step-7", {DOWN: with_nan})
    commands = {
        "weights": ["weights", drafter],
        "reference": ["weights", sound, "--against", drafter],
        "export": ["export", drafter, "--target", target, "-o", tmp_path / "out"],
    }
    assert lens(*commands[finder]).status == 1
    copy = shutil.copytree(drafter, tmp_path / "copy")
    shutil.copy(sound / "model.safetensors", drafter)
    states = [
        lens("check", each, "--target", target, "--json").json["engines"]["vllm"]["state"] for each in (copy, drafter)
    ]
    assert states == ["fails", "loads"]
    page = text_of(rendered("Config", drafter=copy, target=target).markdown)
    assert "Runs wrongly: the drafter's values" in page and "Loads" not in page
