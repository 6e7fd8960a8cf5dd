"""What an export may do to the folder that it is sent to."""

import errno
import fcntl
import json
import os
import shutil
import subprocess
import sys

import pytest

from dflash_core.api import InputError, LensError, export_drafter, generate_config, open_pair
from dflash_core.config.output_file import write_keeping_earlier
from dflash_core.export import merged_weights
from dflash_core.export.export import destination_for, write_export
from dflash_core.export.layouts import Format
from dflash_core.store import library
from tests.support.files import (
    contents,
    drafter_shapes,
    make_drafter,
    make_target,
    mode_of,
    target_config,
    target_shapes,
    trained_drafter,
    write_json,
    write_shards,
    write_tensors,
)
from tests.support.values import overwrite_keeping_times

MODELS = {
    "another language model": make_target,
    "shards without a config": lambda folder: write_shards(folder, target_shapes()),
    "a cut download": lambda folder: (make_target(folder) / "model.safetensors").write_bytes(b"cut"),
    "pickled weights": lambda folder: write_json(folder / "pytorch_model.bin", {}),
    "a config alone": lambda folder: write_json(folder / "config.json", target_config()),
    "no language model": lambda folder: write_tensors(folder / "model.safetensors", {"conv.weight": [4, 4]}),
    "a drafter dropped beside it": lambda f: write_tensors(make_target(f) / "drafter.safetensors", drafter_shapes()),
}


@pytest.fixture
def export(lens, drafter, target):
    return lambda folder, *options: lens("export", drafter, "--target", target, "-o", folder, *options)


@pytest.fixture
def pair(drafter, target):
    return open_pair(str(drafter), str(target))


@pytest.mark.parametrize("model", ["the target", "a link to the target", *MODELS])
def test_a_models_folder_is_always_refused(export, target, tmp_path, model):
    folder = target if model == "the target" else tmp_path / "other"
    if model in MODELS:
        MODELS[model](folder)
    elif folder != target:
        folder.symlink_to(target)
    before = contents(tmp_path)
    for options in ([], ["--force"]):
        outcome = export(folder, *options)
        assert (outcome.status, "never replaces" in outcome.err, "--force" in outcome.err) == (2, True, False)
    assert contents(tmp_path) == before


def test_our_unchanged_export_is_replaced_and_other_files_stay(export, tmp_path):
    export(out := tmp_path / "out")
    (out / "README.md").write_text("mine")
    assert "ask to overwrite (--force)" in export(out).err
    assert "in place of the earlier export" in export(out, "--force", "--set", "block_size=8").err
    assert json.loads((out / "config.json").read_text())["block_size"] == 8
    assert ((out / "README.md").read_text(), list(tmp_path.glob("out.*"))) == ("mine", [])


@pytest.mark.parametrize("change", ["unmarked", "edited config", "other weights", "shards"])
def test_any_other_drafter_is_moved_aside_and_the_user_told_where(export, tmp_path, change):
    export(out := tmp_path / "out")
    if change == "unmarked":
        (out / ".dflash-lens-export").unlink()
    elif change == "edited config":
        write_json(out / "config.json", {"block_size": 4})
    elif change == "other weights":
        make_drafter(out, drafter_shapes(layers=3))
    else:
        (out / "model.safetensors").unlink()
        write_shards(out, drafter_shapes())
    (tmp_path / "out.replaced-1").mkdir()
    before, outcome = contents(out), export(out, "--force")
    assert f"is now in {tmp_path / 'out.replaced-2'}" in outcome.err
    assert contents(tmp_path / "out.replaced-2") == before
    assert sorted(contents(out)) == [".dflash-lens-export", "config.json", "model.safetensors"]


def test_the_api_logs_where_a_drafter_went(pair, tmp_path, caplog):
    out = make_drafter(tmp_path / "out").parent
    assert export_drafter(pair, generate_config(pair), out, overwrite=True) == out
    assert "out.replaced-1" in caplog.text


@pytest.mark.parametrize("name", ["", "  ", '""'])
def test_an_empty_name_is_not_the_working_directory(export, tmp_path, monkeypatch, name):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    outcome = export(name, "--force")
    assert (outcome.status, "is empty" in outcome.err, contents(here)) == (2, True, {})


def test_an_export_is_its_own_copy(export, drafter, tmp_path):
    export(out := tmp_path / "out")
    served = drafter.read_bytes()
    with drafter.open("r+b") as file:
        file.write(os.urandom(len(served)))
    assert (out / "model.safetensors").read_bytes() == served


def test_a_reflink_is_taken_where_there_is_one(pair, tmp_path, monkeypatch):
    monkeypatch.setattr(merged_weights.fcntl, "ioctl", lambda copy, _request, _original: copy.write(b"shared"))
    out = export_drafter(pair, generate_config(pair), tmp_path / "out")
    assert (out / "model.safetensors").read_bytes() == b"shared"


def test_a_killed_exports_leftovers_go_with_the_next_but_a_running_one_is_left_alone(export, drafter, target, tmp_path):
    program = """import os, pathlib, sys
from dflash_core.api import *
from dflash_core.export import export
export.Mark.write = lambda *_: os.kill(os.getpid(), 9)
pair = open_pair(*sys.argv[1:3])
export_drafter(pair, generate_config(pair), pathlib.Path(sys.argv[3]))"""
    subprocess.run([sys.executable, "-c", program, drafter, target, out := tmp_path / "out"])
    (claim,) = out.glob(".export-*/claim")
    with claim.open() as running:
        fcntl.flock(running, fcntl.LOCK_EX)
        assert "Another export is being written" in export(out).err
    assert list(out.rglob("model.safetensors"))
    assert export(out).status == 0
    assert sorted(contents(out)) == [".dflash-lens-export", "config.json", "model.safetensors"]


@pytest.mark.parametrize("failing_move", range(5))
def test_a_failure_at_any_move_changes_nothing(pair, tmp_path, monkeypatch, failing_move):
    write_json(make_drafter(out := tmp_path / "out", drafter_shapes(layers=3)).with_name("config.json"), {})
    before, moves, move = contents(tmp_path), iter(range(99)), shutil.move

    def failing(start, end):
        if next(moves) == failing_move:
            raise OSError(errno.EIO, "Input/output error")
        move(start, end)

    monkeypatch.setattr(shutil, "move", failing)
    with pytest.raises(InputError, match="changed nothing"):
        export_drafter(pair, generate_config(pair), out, overwrite=True)
    assert (contents(tmp_path), list(tmp_path.glob("out.*"))) == (before, [])


def test_leave_to_overwrite_holds_only_for_what_was_there(pair, tmp_path):
    out = export_drafter(pair, generate_config(pair), tmp_path / "out")
    offered = destination_for(pair, out, overwrite=True)
    before = contents(make_drafter(out, drafter_shapes(layers=3)).parent)
    with pytest.raises(InputError, match="changed meanwhile"):
        write_export(pair, generate_config(pair), offered, Format.DFLASH, lambda *_: None)
    assert contents(out) == before


def test_weights_that_are_rewritten_meanwhile_are_not_exported(pair, drafter, tmp_path, monkeypatch):
    monkeypatch.setattr(merged_weights, "FICLONE", 0)
    with pytest.raises(LensError, match=f"{drafter} was rewritten"):
        export_drafter(pair, generate_config(pair), tmp_path / "out", progress=lambda *_: os.utime(drafter, (1, 1)))
    assert contents(tmp_path / "out") == {}


def test_a_calibrated_config_never_takes_a_models_file_and_keeps_an_earlier_one(lens, drafter, target, tmp_path):
    for path in (target / "config.json", drafter):
        outcome = lens("calibrate", drafter, "--target", target, "-o", path)
        assert (outcome.status, "a model's own file" in outcome.err) == (2, True)
    (path := tmp_path / "config.json").write_text("by hand")
    assert (write_keeping_earlier(path, "measured").read_text(), path.read_text()) == ("by hand", "measured")
    assert write_keeping_earlier(path, "measured") is None


@pytest.mark.parametrize("name", [".export-v1", ".export-lock"])
def test_a_users_folder_is_not_a_leftover_whatever_its_name(lens, target, tmp_path, name):
    source = trained_drafter((out := tmp_path / "out") / name / "model.safetensors")
    (trained_drafter(out / ".export-abcd1234" / "new" / "model.safetensors").parents[1] / "claim").write_text("mine")
    before = contents(out)
    assert lens("export", source, "--target", target, "-o", out).status == 2
    assert lens("export", source, "--target", target, "-o", out, "--force").status == 0
    assert before.items() <= contents(out).items() and (out / source.name).read_bytes() == source.read_bytes()


@pytest.mark.parametrize("fate", ["kept", "deleted", "overwritten", "a link to the export", "export changed"])
def test_an_export_is_replaced_only_while_its_weights_exist_elsewhere(lens, export, target, tmp_path, fate):
    source, out = trained_drafter(tmp_path / "b" / "model.safetensors"), tmp_path / "served"
    lens("export", source, "--target", target, "-o", out)
    other = trained_drafter(tmp_path / "other.safetensors").read_bytes()
    if fate in ("deleted", "a link to the export"):
        source.unlink()
    if fate == "a link to the export":
        source.symlink_to(out / source.name)
    if fate in ("overwritten", "export changed"):
        overwrite_keeping_times(source if fate == "overwritten" else out / source.name, other)
    before = contents(out)
    assert ("moves it to a folder beside it" in export(out).err) == (fate != "kept")
    assert export(out, "--force").status == 0
    assert [contents(aside) for aside in tmp_path.glob("served.*")] == ([] if fate == "kept" else [before])


def test_an_upload_is_named_as_in_the_library(export, tmp_path):
    export(out := tmp_path / "out")
    mark = json.loads((path := out / ".dflash-lens-export").read_text())
    write_json(path, mark | {"drafter": "upload:098e098e098e098e", "name": "step 900"})
    assert "an earlier export of step 900." in export(out).err
    library.remember("upload:098e098e098e098e", "the good one", "dflash", 1)
    assert "an earlier export of the good one." in export(out).err


def test_the_api_refuses_a_config_with_errors(pair, tmp_path):
    with pytest.raises(LensError, match=r"has errors\. num_attention_heads"):
        export_drafter(pair, generate_config(pair).with_values({"num_attention_heads": 24}), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_no_copy_or_replacement_is_more_readable_than_its_original(export, drafter, tmp_path):
    os.umask(umask := os.umask(0o022))
    export(out := tmp_path / "out")
    assert set(map(mode_of, out.iterdir())) == {0o666 & ~umask}
    for path in out.iterdir():
        path.chmod(0o640)
    out.chmod(0o750)
    (out / "config.json").write_text("{}")
    export(out, "--force")
    assert {mode_of(path) & 0o027 for path in (*out.iterdir(), tmp_path / "out.replaced-1")} == {0}
    drafter.chmod(0o400)
    export(private := tmp_path / "private")
    assert set(map(mode_of, private.iterdir())) == {0o600}
