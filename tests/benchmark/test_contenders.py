"""How `bench` names its contenders, and how runs that named them otherwise are read."""

import shutil

import pytest

from dflash_core.errors import RunError
from dflash_core.store.upgrade import upgraded_request
from tests.support.families import family_drafter


@pytest.fixture
def asked(lens, tiny_ggufs, tmp_path, monkeypatch):
    """The outcome of `bench`, with the request that it would have started. Two drafters are at hand."""
    requests = []

    def refuse_to_start(kind, request, *_):
        requests.append(request)
        raise RunError("Not started.")

    monkeypatch.setattr("dflash_lens.app.cli.jobs.start_job", refuse_to_start)
    family_drafter(tmp_path / "eagle3", tiny_ggufs.target_folder, "eagle3")
    shutil.copytree(tiny_ggufs.drafter_folder, tmp_path / "dflash")
    monkeypatch.chdir(tmp_path)

    def ask(words):
        outcome = lens("bench", *words.split(), "--target", tiny_ggufs.target_folder)
        return outcome, [(each.method, each.name) for request in requests for each in request.contenders]

    return ask


@pytest.mark.parametrize(
    ("words", "contenders"),
    [
        ("eagle3", [("eagle3", "")]),
        ("--rank-with eagle3", [("eagle3", "")]),
        ("dflash --rank-with eagle3 --rank-with dflash", [("dflash", "dflash"), ("eagle3", "eagle3")]),
        ("eagle3 --method ngram,eagle3", [("ngram", ""), ("eagle3", "")]),
        ("--method ngram --rank-with eagle3", [("ngram", ""), ("eagle3", "")]),
    ],
)
def test_every_drafter_that_is_named_takes_part(asked, words, contenders):
    assert asked(words)[1] == contenders


def test_a_drafter_that_the_methods_leave_out_is_not_dropped_in_silence(asked):
    outcome, contenders = asked("eagle3 --method ngram")
    assert contenders == [("ngram", "")] and "eagle3 is left out: --method does not list eagle3" in outcome.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("dflash --method medusa", '--method must be one of dflash, dspark, eagle3, mtp, ngram, not "medusa".'),
        ("dflash --concurrency 0", "Requests at once must be at least 1, not 0 (--concurrency)."),
        ("dflash --top-p 2", "Top p must be at most 1, not 2.0 (--top-p)."),
    ],
)
def test_a_refusal_names_the_field_and_its_flag(asked, words, message):
    outcome, _ = asked(words)
    assert (outcome.status, outcome.err.splitlines()[-1]) == (2, f"error: {message}")


OWN, OTHER = {"drafter": "/a", "config": {"block_size": 4}}, {"block_size": 8}


@pytest.mark.parametrize(
    ("kind", "stored", "contenders"),
    [
        ("calibration", OWN, [OWN]),
        ("benchmark", {"drafter": None, "config": None, "methods": ["dspark"]}, [{"method": "dspark"}]),
        ("benchmark", {"drafter": "/a", "config": None, "methods": ["mtp"], "eagle3": "/e"}, [{"method": "mtp"}]),
        (
            "benchmark",
            OWN | {"methods": ["ngram", "dflash", "eagle3"], "rivals": ["/a", "/b"], "eagle3": "/e"},
            [
                {"method": "ngram"},
                OWN,
                {"drafter": "/b", "config": OTHER},
                {"method": "eagle3", "drafter": "/e", "config": None},
            ],
        ),
        ("training", {"drafter": "/run", "reference": None}, []),
        ("training", {"drafter": "/run", "reference": "mtp"}, [{"method": "mtp"}]),
        ("training", {"drafter": "/run", "reference": "/b"}, [{"drafter": "/b"}]),
    ],
)
def test_a_released_request_gets_one_list(kind, stored, contenders):
    assert upgraded_request(kind, stored, {"ranked_configs": {"/b": OTHER}}) == {"contenders": contenders}
