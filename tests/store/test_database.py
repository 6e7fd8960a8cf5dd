import sqlite3

import pytest

from dflash_core.config import saved
from dflash_core.errors import InputError
from dflash_core.origins import Origin
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import open_pair
from dflash_core.store import database, library


def test_a_saved_config_comes_back_with_its_origins(drafter, target):
    config = generate_config(open_pair(str(drafter), str(target))).with_values({"block_size": 8})
    selection = saved.save(saved.Selection(str(drafter), str(target)), config)
    assert saved.restore(selection.config_id) == (selection, config)
    assert config.origins["block_size"].origin is Origin.EDITED
    assert saved.save(selection, config.with_values({"block_size": 4})).config_id != selection.config_id
    assert saved.restore(selection.config_id)[1]["block_size"] == 8


def test_an_unknown_link_says_so():
    with pytest.raises(InputError, match="is saved here"):
        saved.restore("' OR 1=1 --")


def test_an_older_store_is_migrated_whole(monkeypatch):
    library.remember("/a", "a", "dflash", 1)
    monkeypatch.setattr(database, "MIGRATIONS", (*database.MIGRATIONS, "CREATE TABLE later (x)"))
    monkeypatch.setattr(database, "FORMAT_VERSION", database.FORMAT_VERSION + 1)
    assert [entry.name for entry in library.library()] == ["a"]
    with database.database() as db:
        assert db.execute("SELECT count(*) FROM later").fetchone()[0] == 0


def test_a_newer_store_is_refused_and_left_alone(home):
    with database.database() as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format 99, from a newer DFlash Lens"):
        library.library()
    assert sqlite3.connect(home / "store.sqlite3").execute("PRAGMA user_version").fetchone() == (99,)


def test_a_damaged_store_is_named_and_left_alone(home):
    (home / "store.sqlite3").write_text("not a database" * 100)
    with pytest.raises(InputError, match=r"store\.sqlite3 cannot be used"):
        library.library()
    assert (home / "store.sqlite3").read_text() == "not a database" * 100
