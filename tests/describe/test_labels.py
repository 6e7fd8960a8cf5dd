import pytest

from dflash_core.describe.labels import distinct_labels
from dflash_core.runs.stored import labels
from dflash_core.store import library, runs
from tests.support.files import make_drafter, write_json


def test_namesakes_are_told_apart_and_a_given_name_holds_everywhere():
    for location in ("upload:aaaaaaaaaaaaaaaa", "upload:bbbbbbbbbbbbbbbb"):
        library.remember(location, "model.safetensors", "dflash", 1)
    library.remember("/mine/step-3", "the good one", "dflash", 1)
    runs.create_run("benchmark", "/runs/a/out/checkpoint-5", "owner/name", "{}", [])
    assert sorted(labels(["/runs/b/out/checkpoint-5", "/runs/b/out/checkpoint-6"]).values()) == [
        "checkpoint-5 (in a/out)",
        "checkpoint-5 (in b/out)",
        "checkpoint-6",
        "model.safetensors (upload aaaaaa)",
        "model.safetensors (upload bbbbbb)",
        "owner/name",
        "the good one",
    ]


def test_the_command_line_tells_namesakes_apart_and_claims_nothing_of_weights_that_it_has_not_read(lens, tmp_path):
    out = lens("compare", *(make_drafter(tmp_path / run / "last").parent for run in "ab")).out
    assert "last (in a)" in out and "last (in b)" in out and "weights were not compared" in out


@pytest.mark.parametrize(
    ("name", "cause"), [("config.json", "a language model's config"), ("tokenizer.json", "not a drafter's config")]
)
def test_a_targets_files_do_not_open_as_a_drafter(lens, target, name, cause):
    write_json(target / "tokenizer.json", {"version": "1.0", "model": {"vocab": {}}})
    outcome = lens("config", target / name, "--target", target)
    assert (outcome.status, cause in outcome.err) == (2, True)


def test_each_of_many_namesakes_gets_the_fewest_folders_that_no_other_ends_in():
    locations = [f"/runs/{run}/{part}/last" for run in range(1000) for part in ("out", f"try-{run}")]
    found = distinct_labels(dict.fromkeys([*locations, "out/last", "/last"], "last"))
    assert len(set(found.values())) == 2002
    assert [found[each] for each in (*locations[14:16], "out/last")] == [
        "last (in 7/out)",
        "last (in try-7)",
        "last (out/last)",
    ]
