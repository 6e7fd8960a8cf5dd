"""No output lands on an input, a model's file or the store."""

import json
import shutil

import pytest

from dflash_core.config.output_file import write_keeping_earlier
from dflash_core.store.database import database
from scripts.dashboard import eventually
from tests.support.engine import running
from tests.support.files import contents, mode_of, write_json
from tests.support.jobs import attached, is_gone, measured


@pytest.fixture
def stored():
    with running() as stub:
        run = measured(attached(stub)).run
    eventually(lambda: is_gone(int(run.processes[-1][0])))
    return run.id


def stored_rows():
    """The store's bytes change whenever SQLite moves its log into the file, so only its rows can be compared."""
    with database() as connection:
        return list(connection.iterdump())


def test_a_runs_export_is_private_and_leaves_every_other_file_alone(lens, stored, tmp_path):
    for name in (".r.json.new", "r.json"):
        (tmp_path / name).write_text(name)
    assert lens("runs", "export", stored, "-o", tmp_path / "r.json").status == 0
    found = contents(tmp_path)
    assert (found.pop(".r.json.new"), found.pop("r.json.replaced-1"), list(found)) == (
        b".r.json.new",
        b"r.json",
        ["r.json"],
    )
    assert mode_of(tmp_path / "r.json") == 0o600


def test_a_replacement_keeps_a_private_files_mode(tmp_path):
    (path := tmp_path / "measured.json").write_text("earlier")
    path.chmod(0o600)
    assert [mode_of(each) for each in (write_keeping_earlier(path, "later"), path)] == [0o600, 0o600]


def test_a_models_files_and_the_store_are_refused_also_through_links(lens, stored, tiny_ggufs, home, tmp_path):
    target = shutil.copytree(tiny_ggufs.target_folder, tmp_path / "target")
    drafter = shutil.copytree(tiny_ggufs.drafter_folder, tmp_path / "drafter")
    (tmp_path / "link.json").symlink_to(target / "tokenizer.json")
    (tmp_path / "store.json").symlink_to(home / "store.sqlite3")
    shutil.copy(home / "store.sqlite3", tmp_path / "backup")
    in_store = [home / "store.sqlite3", home / "token", home / "runs" / "1" / "log.txt"]

    def state():
        return contents(tmp_path) | {"store.json": (tmp_path / "store.json").readlink()}, stored_rows()

    before = state()
    for path in (*target.iterdir(), *drafter.iterdir(), *tmp_path.glob("*.json"), tmp_path / "backup", *in_store):
        assert lens("runs", "export", stored, "-o", path).status == 2, path
    assert lens("export", drafter, "--target", target, "-o", home / "traces" / "served").status == 2
    assert state() == before and lens("runs", "show", stored).status == 0
    assert lens("export", drafter, "--target", target, "-o", home / "exports" / "served").status == 0
    assert lens("runs", "export", stored, "-o", target / "benchmark.json").status == 0


def test_no_command_writes_to_its_own_input(lens, tiny_ggufs, tmp_path):
    pair = [tiny_ggufs.drafter_folder, "--target", tiny_ggufs.target_folder]
    lens("export", *pair, "-o", served := tmp_path / "served")
    (config := tmp_path / "c.jsonl").write_text(json.dumps(lens("config", *pair).json))
    (prompts := tmp_path / "p.jsonl").write_text("".join(f'{{"ask": "{n}"}}\n' for n in range(10)))
    (hard := tmp_path / "hard.jsonl").hardlink_to(prompts)
    other = write_json(tmp_path / "other.json", {})
    before, given = contents(tmp_path), ["--config", config, "--prompts", prompts, "--column", "ask"]
    for asked in (
        *(["track", *pair, *given, "--jsonl", path] for path in (config, prompts, hard, other)),
        *(["calibrate", *pair, *given, "-o", path] for path in (config, prompts)),
        ["export", *pair, "--config", served / "config.json", "-o", served, "--force"],
    ):
        outcome = lens(*asked)
        assert outcome.status == 2 and "Name another" in outcome.err, asked
    assert contents(tmp_path) == before
