"""A measured origin holds only for the weights and the target that it was measured on."""

import json
import shutil

import pytest
from safetensors.torch import load_file, save_file

from dflash_core.api import export_drafter, generate_config, open_pair
from dflash_core.calibration.request import calibration_request
from dflash_core.calibration.settings_found import SettingResult
from dflash_core.calibration.verdict import Calibration
from dflash_core.checkpoint import digest
from dflash_core.config import saved
from dflash_core.origins import Origin, Provenance
from dflash_core.stats.intervals import Estimate
from dflash_core.store import runs
from dflash_core.store.run_record import Ending, Status
from tests.support.files import write_json
from tests.support.ggufs import tiny_drafter
from tests.support.jobs import asking
from tests.support.pages import rendered, text_of
from tests.support.values import change_a_value, changed_copy, this_pair

THETA = "rope_theta"  # Unlike the target's, so the review warns unless it was measured.


@pytest.fixture
def pair(tiny_ggufs, tmp_path):
    folders = (
        shutil.copytree(getattr(tiny_ggufs, f"{role}_folder"), tmp_path / role) for role in ("drafter", "target")
    )
    return open_pair(*map(str, folders))


@pytest.fixture
def measured(pair):
    source = Provenance(Origin.MEASURED, "0.3 nats", measured_on=this_pair(pair))
    return generate_config(pair).with_values({THETA: 777_000}, {THETA: source})


@pytest.fixture
def downloaded(lens, measured, tmp_path):
    """Call it for the origin that the file's theta has now, and whether the review warns of that."""
    file = write_json(tmp_path / "downloaded.json", measured.document)

    def state(drafter=tmp_path / "drafter", target=tmp_path / "target"):
        asked = [drafter, "--target", target, "--config", file]
        findings = lens("check", *asked, "--json").json["findings"]
        is_warned = any(each["field"] == THETA and each["severity"] == "warning" for each in findings)
        return lens("config", *asked).json["dflash_lens_origins"][THETA]["origin"], is_warned

    return state


@pytest.mark.parametrize("role", ["drafter", "target"])
def test_one_changed_bit_makes_it_a_guess_with_its_warning_and_a_copy_does_not(downloaded, tmp_path, role):
    copy = shutil.copytree(tmp_path / role, tmp_path / "elsewhere")
    assert downloaded() == ("measured", False)
    change_a_value(tmp_path / role / "model.safetensors")
    assert (downloaded(), downloaded(**{role: copy})) == (("guess", True), ("measured", False))


def test_a_target_too_large_to_hash_is_told_by_its_samples(downloaded, tmp_path, monkeypatch):
    same = shutil.copytree(tmp_path / "target", tmp_path / "same")
    tuned = changed_copy(same, tmp_path / "tuned", {"model.layers.0.mlp.down_proj.weight": lambda w: w * 2})
    monkeypatch.setattr(digest, "QUICK_BYTES", 0)
    assert [downloaded(target=each)[0] for each in (same, tuned, same / "config.json")] == [
        "measured",
        "guess",
        "guess",
    ]


def test_an_origin_that_names_no_weights_is_a_guess(pair, tmp_path):
    config = generate_config(pair).with_values({THETA: 777_000}, {THETA: Provenance(Origin.MEASURED, "0.3 nats")})
    write_json(tmp_path / "drafter" / "config.json", config.document)
    again = generate_config(open_pair(str(tmp_path / "drafter"), str(tmp_path / "target")))
    assert (again[THETA], again.origins[THETA].origin) == (777_000, Origin.GUESS)


def test_an_export_carries_it_to_the_file_that_it_writes_and_only_if_it_holds(pair, measured, tmp_path):
    def origin_in(folder):
        return generate_config(open_pair(str(folder), str(tmp_path / "target"))).origins[THETA].origin

    weights = tmp_path / "drafter" / "model.safetensors"
    save_file({f"_orig_mod.{name}": each.clone() for name, each in load_file(weights).items()}, weights)
    wrapped = open_pair(str(weights.parent), str(tmp_path / "target"))
    assert origin_in(export_drafter(wrapped, measured, tmp_path / "stale")) is Origin.GUESS
    own = measured.with_values({}, {THETA: Provenance(Origin.MEASURED, "", measured_on=this_pair(wrapped))})
    out = export_drafter(wrapped, own, tmp_path / "renamed")
    assert (out / weights.name).read_bytes() != weights.read_bytes() and origin_in(out) is Origin.MEASURED


@pytest.mark.parametrize("is_recorded", [True, False], ids=["format 4", "format 3"])
@pytest.mark.parametrize("taps", [(0, 2), (1,)])
def test_the_pages_drop_a_calibration_once_its_file_is_overwritten(pair, tmp_path, is_recorded, taps):
    drafter, target = tmp_path / "drafter", tmp_path / "target"
    found = Calibration(
        values={},
        results=[SettingResult(field="target_layer_ids", slot=n, value=n + 1, certainty="measured") for n in (0, 1)],
        before=Estimate(1.1, 0.1),
        after=Estimate(3.5, 0.1),
        by_block_size={},
        held_out_prompts=[0],
        answers_from_file=False,
        measured_on=this_pair(pair) if is_recorded else None,
    )
    start = generate_config(open_pair(str(drafter), str(target), bare=True))
    request = calibration_request(pair, start, prompts=asking(*"abcdefghij")).model_dump_json()
    run_id = runs.create_run("calibration", str(drafter), str(target), request, [])
    sha256 = digest.checkpoint_digest(pair.target.checkpoint, lambda *_: None)
    runs.set_facts(run_id, {"calibration": found.model_dump(), "target_sha256": sha256})
    runs.end_run(run_id, Ending(Status.FINISHED))
    config_id = saved.save(saved.Selection(str(drafter), str(target)), found.applied_to(start)).config_id

    def shown():
        page, config = rendered("Calibrate", drafter=drafter, target=target), rendered("Config", config=config_id)
        assert not page.exception and not config.exception
        origins = json.loads(config.code[-1].value)["dflash_lens_origins"]
        can_apply = any(button.label == "Apply to the config" for button in page.button)
        return can_apply, "3.50" in text_of(page.success), origins["target_layer_ids"]["origin"]

    assert shown() == (True, True, "measured")
    other = tiny_drafter(tmp_path / "other", target, target_layer_ids=taps)
    for file in other.iterdir():
        shutil.copy(file, drafter)
    change_a_value(drafter / "model.safetensors")
    assert shown() == (False, False, "guess")
