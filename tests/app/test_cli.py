"""The command line's contract."""

import json
import socket
import subprocess
import sys
import tomllib

import pytest

from dflash_core.settings import current_settings
from dflash_lens.app.cli import main
from tests.conftest import ROOT
from tests.support.files import drafter_shapes, make_drafter, write_json
from tests.support.local import run_lens


def test_inspect(lens, drafter):
    found = lens("inspect", drafter, "--json").json
    assert (found["kind"], found["parameters"]) == ("dflash", 90_560)
    assert found["tensors"][0] == {"name": "fc.weight", "dtype": "BF16", "shape": [64, 192]}


def test_config_goes_to_standard_output_and_guesses_to_standard_error(lens, drafter, target):
    outcome = lens("config", drafter, "--target", target, "--set", "block_size=8")
    assert (outcome.status, outcome.json["block_size"], outcome.json["num_attention_heads"]) == (0, 8, 8)
    assert [line for line in outcome.err.splitlines() if line.startswith("guess: ") and "target_layer_ids" in line]
    assert outcome.err.count("guess: ") == 1
    other = lens("config", drafter, "--target", target, "--format", "speculators").json
    assert other["aux_hidden_state_layer_ids"] == [2, 6, 10]


def test_check_exits_with_1_on_an_error_and_suggests_the_value(lens, drafter, target, tmp_path):
    config = lens("config", drafter, "--target", target).json
    check = ["check", drafter, "--target", target, "--json", "--config"]
    assert lens(*check, write_json(tmp_path / "right.json", config)).status == 0
    outcome = lens(*check, write_json(tmp_path / "wrong.json", config | {"num_attention_heads": 4}))
    first = outcome.json["findings"][0]
    assert (outcome.status, first["severity"], first["field"], first["suggested"]) == (
        1,
        "error",
        "num_attention_heads",
        8,
    )
    assert first["engines"] == ["dflash", "vllm", "sglang", "llamacpp"]


def test_compare_marks_differences(lens, drafter, target):
    rows = {row["field"]: row for row in lens("compare", drafter, target, "--json").json["rows"]}
    assert (rows["head_dim"]["a"], rows["head_dim"]["b"], rows["head_dim"]["differs"]) == (16, 32, True)


def test_export_prints_commands_and_never_overwrites_unasked(lens, drafter, target, tmp_path):
    export = ["export", drafter, "--target", target, "-o", tmp_path / "my drafter"]
    vllm, sglang = lens(*export).out.splitlines()
    assert '"num_speculative_tokens": 15' in vllm
    assert f"'{tmp_path}/my drafter' --speculative-num-draft-tokens 16" in sglang
    assert (lens(*export).status, lens(*export, "--force").status) == (2, 0)
    assert json.loads((tmp_path / "my drafter" / "config.json").read_text())["block_size"] == 16


@pytest.mark.parametrize("command", ["config", "check", "bench", "calibrate"])
def test_input_that_cannot_be_read_exits_with_2(lens, target, tmp_path, command):
    (notes := tmp_path / "notes.safetensors").write_text("Dear diary, this is no checkpoint.")
    for path in (tmp_path / "nowhere", notes):
        outcome = lens(command, path, "--target", target)
        assert (outcome.status, outcome.out) == (2, "")
        assert outcome.err.startswith("error: ") and path.name in outcome.err


def test_a_tensors_name_cannot_drive_the_terminal(lens, tmp_path):
    shown = lens("inspect", make_drafter(tmp_path, drafter_shapes() | {"\x1b[2Jwiped": [1]})).out
    assert "\\x1b[2Jwiped" in shown and "\x1b" not in shown


def test_light_commands_load_neither_torch_nor_streamlit(drafter, target):
    done = run_lens("check", drafter, "--target", target, PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "dflash_core.review" in imported
    assert not imported & {"torch", "streamlit", "transformers", "numpy", "chardet", "pydantic_settings", "pynvml"}


def test_a_port_in_use_and_a_weak_token_are_named(lens, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Address already in use" in lens("--port", taken.getsockname()[1]).err
    monkeypatch.setenv("DFLASH_LENS_TOKEN", "short")
    assert "at least 12" in lens("serve").err


def test_a_terminal_without_unicode_gets_escapes(drafter, target):
    done = run_lens("compare", drafter, target, PYTHONIOENCODING="ascii")
    assert (done.returncode, "\\u2260" in done.stdout) == (0, True)


def test_the_version_is_the_projects(lens):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert lens("--version").out == f"dflash-lens {version}\n"


@pytest.mark.parametrize(("name", "value"), [("TRACE_CAP_GB", "lots"), ("UPLOAD_QUOTA_GB", "-1")])
def test_a_setting_that_cannot_be_read_is_named(lens, monkeypatch, name, value):
    monkeypatch.setenv(f"DFLASH_LENS_{name}", value)
    outcome = lens("traces")
    assert outcome.status == 2 and f"DFLASH_LENS_{name} cannot be '{value}'" in outcome.err


def test_flags_reach_the_settings_of_this_process_and_of_its_workers(served, tmp_path):
    (folder := tmp_path / "run 10:30").mkdir()
    with pytest.raises(SystemExit):
        main(["serve", "--allow-folder", str(folder), "--trust-remote-code"])
    assert (current_settings().allowed_folders, current_settings().trust_remote_code) == ([folder], True)
    show = "from dflash_core.settings import current_settings as now; print(*now().allowed_folders, now().shared)"
    assert subprocess.check_output([sys.executable, "-c", show], text=True) == f"{folder} True\n"


def test_config_imports_no_other_command_no_planner_and_no_engine(large_pair):
    run = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from dflash_lens.app.cli import main; main()"
    )
    command = [sys.executable, "-c", run, "config", large_pair[0], "--target", large_pair[1]]
    imported = subprocess.check_output(command, text=True).splitlines()[-1].split()
    heavy = (
        "dflash_lens.app.cli.commands.",
        "dflash_core.hardware",
        "dflash_core.engines",
        "dflash_core.jobs",
    )
    assert [name for name in imported if name.startswith(heavy)] == ["dflash_lens.app.cli.commands.config"]
