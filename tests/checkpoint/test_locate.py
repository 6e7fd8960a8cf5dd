import pytest

from dflash_core.checkpoint.locate import open_checkpoint
from dflash_core.errors import InputError
from tests.support.files import drafter_shapes, make_drafter, write_json, write_shards, write_tensors

SHAPES = drafter_shapes()


def listing(location):
    return {tensor.name: list(tensor.shape) for tensor in open_checkpoint(str(location)).tensors}


@pytest.mark.parametrize(
    "typed",
    [
        "~/my drafter",
        "'{0}/my drafter'",
        ' "~/my drafter/" ',
        "{0}/my\\ drafter",
        "file://{0}/my%20drafter",
        "{0}/my drafter/",
    ],
)
def test_paths_as_people_paste_them(typed, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_tensors(tmp_path / "my drafter" / "any name.safetensors", SHAPES)
    assert listing(typed.format(tmp_path)) == SHAPES


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("entry", ["", "model-00002-of-00002.safetensors"])
def test_shards_open_whole_from_the_folder_or_any_of_them(tmp_path, index, entry):
    assert listing(write_shards(tmp_path, SHAPES, index=index) / entry) == SHAPES


def test_an_index_file(tmp_path):
    assert listing(write_shards(tmp_path, SHAPES) / "model.safetensors.index.json") == SHAPES


@pytest.mark.parametrize("index", [True, False])
def test_a_missing_shard_is_named(tmp_path, index):
    (write_shards(tmp_path, SHAPES, 3, index) / "model-00002-of-00003.safetensors").unlink()
    with pytest.raises(InputError, match=r"1 of 3 shards missing: model-00002-of-00003\.safetensors"):
        listing(tmp_path)


def test_an_index_that_disagrees_with_its_shards(tmp_path):
    write_shards(tmp_path, SHAPES)
    write_shards(tmp_path, dict(reversed(SHAPES.items())) | {"extra": [1]}, index=False)
    with pytest.raises(InputError, match="and the shards disagree"):
        listing(tmp_path)


def hub_cache(root):
    repository = root / "models--lab--drafter"
    write_tensors(repository / "blobs" / "0123", SHAPES)
    snapshot = repository / "snapshots" / "abc"
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors").symlink_to("../../blobs/0123")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    return repository, snapshot


def test_a_hub_cache_repository_or_snapshot(tmp_path):
    for location in hub_cache(tmp_path):
        assert listing(location) == SHAPES
        assert open_checkpoint(str(location)).name == "lab/drafter"


def test_a_link_whose_blob_is_gone(tmp_path):
    repository, snapshot = hub_cache(tmp_path)
    (repository / "blobs" / "0123").unlink()
    with pytest.raises(InputError, match=r"is a link to .* which does not exist"):
        listing(snapshot)


def test_a_trainers_folder_opens_its_last_checkpoint(tmp_path):
    for step in (900, 1000, 80):
        make_drafter(tmp_path / f"checkpoint-{step}")
        write_tensors(tmp_path / f"checkpoint-{step}" / "optimizer.safetensors", {"moments": [4]})
        (tmp_path / f"checkpoint-{step}" / "training_args.bin").write_bytes(b"\x80\x02")
    checkpoint = open_checkpoint(str(tmp_path))
    assert checkpoint.name == "checkpoint-1000"
    assert [path.rpartition("-")[2] for path in checkpoint.siblings] == ["80", "900", "1000"]
    assert listing(tmp_path) == SHAPES


def test_a_config_alone_has_unknown_parameters_and_cannot_run(target):
    checkpoint = open_checkpoint(str(target / "config.json"))
    assert checkpoint.parameters is None
    assert "no weights" in checkpoint.why_unrunnable


@pytest.mark.parametrize(
    ("typed", "cause"),
    [("{0}/no/such", "there is no no in"), ("{0}", "holds no files"), ("", "Give the path"), ("a\0b", "Give the path")],
)
def test_a_wrong_path_gets_a_plain_message(tmp_path, typed, cause):
    with pytest.raises(InputError, match=cause):
        listing(typed.format(tmp_path))


@pytest.fixture
def allowed(tmp_path, monkeypatch):
    folder = tmp_path / "allowed"
    folder.mkdir()
    monkeypatch.setenv("DFLASH_LENS_SHARED", "1")
    monkeypatch.setenv("DFLASH_LENS_ALLOWED_FOLDERS", str(folder))
    return folder


def test_when_shared_only_allowed_folders_open(allowed, tmp_path):
    outside = make_drafter(tmp_path / "allowed-not")
    (allowed / "folder-link").symlink_to(outside.parent)
    make_drafter(allowed / "side-link")
    (allowed / "side-link" / "config.json").symlink_to(write_json(tmp_path / "private.json", {}))
    ways = (
        outside,
        allowed / ".." / "allowed-not",
        allowed / "folder-link",
        allowed / "side-link",
        tmp_path / "absent",
    )
    for location in ways:
        with pytest.raises(InputError, match="outside the folders that this dashboard may use"):
            listing(location)
    assert listing(make_drafter(allowed / "own")) == SHAPES


def test_when_shared_an_allowed_snapshot_reaches_its_blobs(allowed, tmp_path, monkeypatch):
    _, snapshot = hub_cache(tmp_path)
    monkeypatch.setenv("DFLASH_LENS_ALLOWED_FOLDERS", str(snapshot))
    assert listing(snapshot) == SHAPES
