"""Files of torch.save and of torch's distributed checkpoints."""

import os
import pickle
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file

from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.checkpoint.files import no_progress
from dflash_core.checkpoint.formats.torch_file import read_header
from dflash_core.errors import InputError, PickleError
from dflash_core.pair.pair import open_model
from tests.support.files import write_json
from tests.support.hub import hub_handler
from tests.support.local import run_lens, serving
from tests.support.tiny import random_weights, save_target, tiny_model, tiny_spec
from tests.support.torch_files import save_state, save_trap

WEIGHTS = random_weights(tiny_spec())


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return save_target(tiny_model(num_hidden_layers=8), tmp_path_factory.mktemp("target"))


def exported(lens, source, target, folder):
    outcome = lens("export", source, "--target", target, "-o", folder)
    assert outcome.status == 0, outcome.err
    return load_file(folder / "model.safetensors")


def test_a_training_state_is_reviewed_read_and_exported_with_its_very_values(lens, target, tmp_path):
    """One tensor is transposed in memory, and two are slices of one storage, as a sharding trainer leaves them."""
    norms = torch.cat([WEIGHTS["norm.weight"], WEIGHTS["hidden_norm.weight"]]).chunk(2)
    views = {
        "fc.weight": WEIGHTS["fc.weight"].T.contiguous().T,
        "norm.weight": norms[0],
        "hidden_norm.weight": norms[1],
    }
    averaged = {name: weight * 0 for name, weight in WEIGHTS.items()}
    folder = save_state(tmp_path / "step5" / "training_state.pt", WEIGHTS | views, ema=averaged).parent
    for other in ("training_state_rank0.pt", "optimizer.pt", "rng.pt", "training_args.bin"):
        (folder / other).write_text("These are passed over.")
    review = lens("check", folder, "--target", target, "--json")
    assert review.status == 0 and review.json["verdicts"]["vllm"] == "Does not run: it must be exported first"
    torch.testing.assert_close(exported(lens, folder, target, tmp_path / "out"), WEIGHTS, rtol=0, atol=0)
    assert lens("check", tmp_path / "out", "--target", target, "--json").json["engines"]["vllm"]["state"] == "loads"
    assert "duplicate" in lens("weights", folder, "--against", tmp_path / "out").out.lower()


def test_an_optimisers_state_is_neither_listed_nor_hashed(tmp_path):
    moments = torch.rand(500_000)
    path, read = save_state(tmp_path / "state.pt", WEIGHTS, optimizer={"moments": moments}), []
    stored = path.read_bytes()
    header = read_header("", len(stored), lambda start, length: read.append(length) or stored[start : start + length])
    assert {tensor.name for tensor in header.tensors} == set(WEIGHTS) and sum(read) < len(stored) / 10

    def digest_after_changing(values):
        path.write_bytes(stored.replace(start := values.numpy().tobytes()[:64], bytes(len(start))))
        return checkpoint_digest(open_model(str(path)), no_progress)

    assert digest_after_changing(torch.ones(0)) == digest_after_changing(moments)
    assert digest_after_changing(moments) != digest_after_changing(WEIGHTS["fc.weight"])


def test_shards_on_the_hub_are_listed_by_ranges_and_without_torch_in_this_process(tmp_path):
    (folder := tmp_path / "repo").mkdir()
    names, padding = list(WEIGHTS), {"lm_head.weight": torch.zeros(30_000, 32)}
    torch.save({name: WEIGHTS[name] for name in names[::2]} | padding, folder / "pytorch_model-00001-of-00002.bin")
    torch.save({name: WEIGHTS[name] for name in names[1::2]}, folder / "pytorch_model-00002-of-00002.bin")
    script = "import sys, dflash_core.api; from dflash_core.pair.pair import open_model; "
    script += "print(len(open_model('lab/drafter').tensors), 'torch' in sys.modules)"
    with serving(hub_handler({"lab/drafter": folder}, sent := Counter())) as url:
        environment = os.environ | {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "0"}
        printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split() == [str(len(WEIGHTS) + 1), "False"] and sent.total() < 300_000


def test_a_pickle_that_would_run_code_is_refused_from_a_path_and_in_a_watched_folder(lens, target, tmp_path):
    sprung = save_trap(path := tmp_path / "run" / "step-1" / "training_state.pt", WEIGHTS)
    refusal = lens("inspect", path)
    assert refusal.status == 2 and "refused by torch's restricted loader" in refusal.err and "mkdir" in refusal.err
    save_state(tmp_path / "run" / "step-2" / "training_state.pt", WEIGHTS)
    (prompts := tmp_path / "prompts.txt").write_text("5 6 7\n8 9 10")
    tracked = run_lens("track", tmp_path / "run", "--target", target, "--prompts", prompts, "--max-new-tokens", 8)
    assert "step 1: unsupported" in tracked.stderr and "step 2: scored" in tracked.stderr
    path.write_bytes(pickle.dumps(WEIGHTS))
    with pytest.raises(PickleError, match="plain pickle"):
        open_model(str(path))
    assert not sprung.exists()


def test_a_small_file_that_repeats_itself_a_trillion_times_is_listed(tmp_path):
    nested = {}
    for _ in range(6):
        nested = dict.fromkeys(map(str, range(100)), nested)
    assert len(open_model(str(save_state(tmp_path / "state.pt", WEIGHTS, nested=nested))).tensors) == len(WEIGHTS)


def repacked(path, method):
    with zipfile.ZipFile(path) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in records.items():
            archive.writestr(name, content)


FAULTS = {
    "is cut short": lambda path: path.write_bytes(path.read_bytes()[:-5000]),
    "packed again": lambda path: repacked(path, zipfile.ZIP_STORED),
    "holds no model's weights": lambda path: torch.save({"epoch": 1, "optimizer": WEIGHTS}, path),
    "more values than the file stores": lambda path: torch.save(
        {"fc.weight": torch.ones(1).expand(10**5, 10**5)}, path
    ),
    "Git LFS pointer": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_file_gets_its_true_cause(tmp_path, cause):
    FAULTS[cause](path := save_state(tmp_path / "state.pth", WEIGHTS))
    with pytest.raises(InputError, match=cause):
        open_model(str(path))


def test_a_target_in_torch_files_is_reviewed_and_refused_before_a_job(lens, target, tmp_path):
    (folder := tmp_path / "target").mkdir()
    torch.save(load_file(target / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "config.json").write_bytes((target / "config.json").read_bytes())
    save_file(WEIGHTS, drafter := tmp_path / "drafter.safetensors")
    assert lens("check", drafter, "--target", folder).status == 0
    refusal = lens("bench", drafter, "--target", folder)
    assert refusal.status == 2 and "a target runs only from safetensors or GGUF" in refusal.err


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_the_line_that_converts_a_distributed_checkpoint_works(lens, target, tmp_path):
    """The folders and names are TorchSpec's, and the files are written by the torch function that it calls."""
    theirs = {"fc": "context_proj", "hidden_norm": "context_norm", "norm": "final_norm"}
    named = {f"draft_model.{theirs.get(name[:-7], name[:-7])}.weight": weight for name, weight in WEIGHTS.items()}
    step = tmp_path / "run" / "iter_0000005"
    dcp.save({"model_state": {"model": named | {"target_lm_head.weight": torch.ones(2)}}}, checkpoint_id=step / "model")
    dcp.save({"optim_state": {"step": torch.ones(1)}}, checkpoint_id=step / "optimizer")
    torch.save({"torch": torch.get_rng_state()}, step / "rng.pt")
    write_json(step / "meta.json", {"global_step": 5})
    refusals = [lens("inspect", location) for location in (step.parent, step, step / "model")]
    (line,) = {refusal.err.partition("convert it: ")[2] for refusal in refusals}
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(line, shell=True, check=True, env=os.environ | {"PATH": path})
    torch.testing.assert_close(exported(lens, step.parent, target, tmp_path / "out"), WEIGHTS)
