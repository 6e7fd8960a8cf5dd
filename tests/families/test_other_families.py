"""DSpark and EAGLE-3 from their files: configs, reviews and exports."""

import json

import pytest
import torch
from safetensors.torch import load_file

from dflash_core.api import Origin, export_drafter, generate_config, open_pair, review_config
from dflash_core.errors import InputError
from tests.support.families import CASES, family_drafter
from tests.support.files import HIDDEN, VOCABULARY, make_drafter, write_json
from tests.support.ggufs import rewritten

TAPS = "Tapped layer outputs: "


@pytest.fixture
def pair_of_case(tiny_ggufs, tmp_path):
    def make(case, **options):
        folder = family_drafter(tmp_path / "drafter", tiny_ggufs.target_folder, case)
        return open_pair(str(folder), str(tiny_ggufs.target_folder), **options)

    return make


def errors_of(pair):
    return [finding.message for finding in review_config(pair) if finding.severity == "error"]


@pytest.mark.parametrize("layout", ["dflash", "speculators"])
@pytest.mark.parametrize("case", CASES)
def test_an_export_opens_as_the_same_drafter(pair_of_case, tmp_path, case, layout):
    pair = pair_of_case(case)
    config = generate_config(pair)
    folder = export_drafter(pair, config, tmp_path / "export", format=layout)

    exported = open_pair(str(folder), pair.target.checkpoint.location)

    assert errors_of(pair) == errors_of(exported) == []
    assert exported.drafter.kind == case.split()[0] and not exported.drafter.proof.unaccounted
    spec = generate_config(exported).spec
    assert vars(spec) | {"draft_vocab_size": None} == vars(config.spec) | {"draft_vocab_size": None}
    assert {name: getattr(spec, name) for name in CASES[case]} == CASES[case]


@pytest.mark.parametrize(
    "case", ["dspark", "dspark aligned as dflash", "dspark rank 0", "eagle3", "eagle3 normed residual"]
)
def test_a_gguf_holds_the_settings_without_our_record_and_gives_the_weights_back(pair_of_case, tmp_path, case):
    pair = pair_of_case(case)
    ours = export_drafter(pair, generate_config(pair), tmp_path / "ours.gguf", format="gguf")

    converted = open_pair(str(rewritten(ours, tmp_path / "theirs.gguf")), pair.target.checkpoint.location)
    back = export_drafter(converted, generate_config(converted), tmp_path / "back")

    assert errors_of(converted) == [] and converted.drafter.kind == pair.drafter.kind
    for name in ("target_layer_ids", *CASES[case]):
        assert generate_config(converted)[name] == generate_config(pair)[name]
    before, after = (load_file(folder / "model.safetensors") for folder in (tmp_path / "drafter", back))
    torch.testing.assert_close(after, before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("dspark rnn", "only the vanilla Markov head"),
        ("dspark plain confidence", "only a confidence head that"),
        ("eagle3 3.1", "norm_output"),
    ],
)
def test_what_a_gguf_cannot_hold_is_refused(pair_of_case, tmp_path, case, cause):
    pair = pair_of_case(case)
    with pytest.raises(InputError, match=cause):
        export_drafter(pair, generate_config(pair), tmp_path / "out.gguf", format="gguf")


@pytest.mark.parametrize(
    ("case", "proved", "guessed"),
    [
        ("dspark gated", {"markov_rank": 32, "markov_head_type": "gated"}, {"sample_from_anchor", "mask_token_id"}),
        ("eagle3 3.1", {"fc_norm": True, "draft_vocab_size": 4}, {"norm_output", "head_dim", "num_attention_heads"}),
    ],
)
def test_a_bare_file_proves_its_heads_and_guesses_the_rest(pair_of_case, case, proved, guessed):
    config = generate_config(pair_of_case(case, bare=True))
    assert {name: config[name] for name in proved if config.origins[name].origin is Origin.WEIGHTS} == proved
    assert {"target_layer_ids", *guessed} <= set(config.guessed)


@pytest.mark.parametrize(
    ("ids", "tapped", "warned"),
    [
        ({}, ([1, 5, 8], [1, 5, 8], [1, 5, 8]), set()),
        (
            {"eagle_config": {"eagle_aux_hidden_state_layer_ids": [2, 4, 9]}},
            ([1, 3, 8], [1, 5, 8], [2, 4, 9]),
            {"vllm"},
        ),
        ({"eagle_aux_hidden_state_layer_ids": [3, 5, 10]}, ([2, 4, 9], [2, 4, 9], [1, 5, 8]), {"sglang"}),
    ],
    ids=["no ids", "SpecForge's", "vLLM's"],
)
def test_the_review_says_which_layers_each_engine_taps(lens, target, tmp_path, ids, tapped, warned):
    sizes = {"hidden_size": HIDDEN, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 96}
    own = {"architectures": ["LlamaForCausalLMEagle3"], "model_type": "llama", "vocab_size": VOCABULARY}
    path = write_json(tmp_path / "config.json", own | sizes | ids)

    def on_ids():
        found = lens("check", path, "--target", target, "--json").json["findings"]
        found = [finding for finding in found if finding["field"] == "target_layer_ids"]
        engines = {engine for finding in found if finding["severity"] != "note" for engine in finding["engines"]}
        return next(finding["message"] for finding in found if finding["message"].startswith(TAPS)), engines

    message, engines = on_ids()
    assert message.startswith(TAPS + "vLLM's V1 runner {}; vLLM's V2 runner {}; SGLang {};".format(*tapped))
    assert engines == warned
    path.write_text(lens("config", path, "--target", target).out)
    assert on_ids()[1] == set()


@pytest.mark.parametrize("name", ["eagle3-llama3.1-8b", "eagle3-qwen3-8b", "eagle3-qwen3.5-9b"])
def test_no_error_on_a_published_eagle3_config(lens, reference, name):
    folder = reference / "pairs" / name
    outcome = lens("check", folder / "drafter.config.json", "--target", folder / "target.config.json")
    assert outcome.status == 0 and TAPS in outcome.out


@pytest.mark.parametrize(
    ("engine", "words"),
    [("vllm", ['"method": "dspark"', '"num_speculative_tokens": 7']), ("sglang", ["DSPARK"])],
)
def test_dspark_without_heads_keeps_its_class_and_its_alignment(lens, target, tmp_path, engine, words):
    drafter = make_drafter(tmp_path / "drafter")
    settings = {"architectures": ["Qwen3DSparkModel"], "markov_rank": 0, "block_size": 7, "hidden_size": HIDDEN}
    write_json(drafter.with_name("config.json"), settings | {"num_hidden_layers": 2})

    outcome = lens("export", drafter, "--target", target, "-o", tmp_path / "out")

    written = json.loads((tmp_path / "out" / "config.json").read_text())
    assert (written["architectures"], written["sample_from_anchor"]) == (["Qwen3DSparkModel"], True)
    (line,) = (line for line in outcome.out.splitlines() if engine in line.split()[0] + line.split()[2])
    assert all(word in line for word in words)
