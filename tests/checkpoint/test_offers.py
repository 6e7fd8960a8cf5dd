import pytest

from dflash_core.checkpoint.sources.offers import Offer, checkpoints_in
from dflash_core.errors import InputError
from dflash_core.pair.pair import open_model
from tests.support.files import make_drafter


def sorted_out(*paths, **tensors):
    """Each checkpoint's name and files. `tensors` are by a file's stem; any other file has fc.weight."""
    stems = [path.rpartition("/")[2].partition(".")[0] for path in paths]
    offers = [
        Offer(path=p, size=9, fingerprint="", tensors=tensors.get(s, ["fc.weight"]))
        for p, s in zip(paths, stems, strict=True)
    ]
    found, left_out = checkpoints_in(offers)
    return [(each.name, [paths[place] for place in each.files]) for each in found], left_out


def test_steps_that_are_chosen_together_are_two_checkpoints_with_the_config_in_each():
    assert sorted_out("step-10.safetensors", "step-9.safetensors", "config.json")[0] == [
        ("step-9.safetensors", ["step-9.safetensors", "config.json"]),
        ("step-10.safetensors", ["step-10.safetensors", "config.json"]),
    ]


@pytest.mark.parametrize(
    "paths",
    [
        ["a.safetensors", "b.safetensors"],
        ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"],
        ["x.safetensors", "y.safetensors", "model.safetensors.index.json"],
    ],
)
def test_shards_stay_one_checkpoint(paths):
    ((_, files),), _ = sorted_out(*paths, a=["fc.weight"], b=["norm.weight"])
    assert files == paths


def test_a_trainers_folder_offers_every_step_and_says_what_it_leaves_out():
    folders = ["out", "out/checkpoint-1000", "out/checkpoint-900", "out/original"]
    found, left_out = sorted_out(*(f"{folder}/model.safetensors" for folder in folders), "out/optimizer.safetensors")
    assert [name for name, _ in found] == ["out/checkpoint-900", "out/checkpoint-1000", "out"]
    assert (found[-1][1], left_out) == (["out/model.safetensors"], ["out/original"])


def test_too_many_are_refused():
    with pytest.raises(InputError, match="501 checkpoints; the limit is 500"):
        sorted_out(*(f"step-{step}.safetensors" for step in range(501)))


def test_a_local_folder_offers_its_steps_beside_the_final_weights(tmp_path):
    *steps, _ = (make_drafter(tmp_path / name).parent for name in ("checkpoint-900", "checkpoint-1000", "original"))
    make_drafter(tmp_path)
    assert open_model(str(tmp_path)).siblings == (*map(str, steps), str(tmp_path))
