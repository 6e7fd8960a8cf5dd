import weakref
from dataclasses import dataclass

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dflash_core.adapting.teacher import Teacher, teacher_of
from dflash_core.adapting.trainer import Trainer
from dflash_core.api import open_pair
from dflash_core.hardware.cards import named_card
from dflash_core.hardware.plan.training import training_plan
from dflash_core.pair.pair import open_model
from dflash_core.replay.trace import Trace
from dflash_core.replay.trace_file import WHOLE, TracedPrompt
from dflash_core.runs.request import JobRequest
from dflash_core.target.target import read_target
from scripts.qwen27b import CONFIG, PAIR
from scripts.reporter import MemoryReporter
from tests.support.adapting import trainer_for
from tests.support.families import family_drafter
from tests.support.jobs import asking
from tests.support.tiny import save_target, tiny_model


def answers(target, *texts):
    trace = Trace(target, JobRequest(prompts=asking(*texts), max_new_tokens=12), MemoryReporter())
    return trace.sequences(range(target.num_hidden_layers)), trace.embedding_and_lm_head()[1]


@pytest.mark.parametrize("family", ["llama", "gemma3", "qwen3.5"])
def test_the_teacher_has_the_targets_own_logits(family, tmp_path):
    model = tiny_model(family)
    model.model.norm.weight.normal_(0.5, 0.5)
    target = read_target(open_model(str(save_target(model, tmp_path))))
    (answer,), head = answers(target, "5 9 2 7")
    taught = teacher_of(target, head, [answer]).states(answer, torch.arange(4, 15)) @ head.T
    torch.testing.assert_close(taught, model(answer.tokens[None]).logits[0, 4:15], atol=1e-3, rtol=1e-3)
    assert teacher_of(target, head.roll(1, 0), [answer]) is None


@pytest.mark.parametrize("case", ["dspark rnn", "dspark reduced head", "eagle3", "eagle3 3.1"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_weight_that_its_authors_train_moves_and_the_loss_falls(tiny_ggufs, tmp_path, case, dtype):
    pair = open_pair(str(family_drafter(tmp_path / "d", tiny_ggufs.target_folder, case)), str(tiny_ggufs.target_folder))
    sequences, _ = answers(pair.target, "one", "another")
    trainer = trainer_for(pair, sequences, dtype)
    trainer.teacher = None if "3.1" in case else trainer.teacher
    before = {name: weight.clone() for name, weight in trainer.weights.items()}
    first, *_, last = (trainer.step(sequences, 5e-3, step / 25) for step in range(25))
    frozen = {name for name, weight in before.items() if torch.equal(weight, trainer.weights[name])}
    assert last < 0.7 * first and frozen == before.keys() & {"d2t", "t2d", "lm_head.weight" if "dspark" in case else ""}


class PeakBytes(TorchDispatchMode):
    """Of all the storage that operations have made, and that is still alive."""

    def __init__(self):
        super().__init__()
        self.alive, self.peak = {}, 0

    def __torch_dispatch__(self, operation, _types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        for storage in (each.untyped_storage() for each in tree_leaves(result) if torch.is_tensor(each)):
            if id(storage) not in self.alive:
                self.alive[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.alive.pop, id(storage))
        self.peak = max(self.peak, sum(self.alive.values()))
        return result


@dataclass(frozen=True, eq=False)
class MetaPrompt(TracedPrompt):
    def outputs(self, layers, positions=WHOLE):
        return torch.empty(len(self.tokens[positions]), len(layers) * 5120, dtype=torch.bfloat16, device="meta")


def attention_as_on_cuda(queries, keys, values, mask, scale):
    """Under a mask CUDA takes this kernel. The meta device would take one that keeps every head's scores."""
    bias = queries.new_zeros(mask.shape).masked_fill_(~mask, -torch.inf).expand(-1, queries.shape[1], -1, -1)
    return torch.ops.aten._scaled_dot_product_efficient_attention(queries, keys, values, bias, True, scale=scale)[0]


def counted_bytes(config, tokens, answer_tokens, sequences):
    with PeakBytes() as count, torch.device("meta"):
        shapes = config.family.expected_shapes(config.stated.values, len(config["target_layer_ids"]))
        embedding, head = (torch.empty(config["vocab_size"], 5120, dtype=torch.bfloat16) for _ in range(2))
        weights, teacher = (
            {name: torch.empty(shape) for name, shape in shapes.items()},
            Teacher(63, torch.ones(5120), 1e-6),
        )
        trainer = Trainer(config, weights, embedding, head, teacher, torch.bfloat16)
        sequence = MetaPrompt(0, None, head.device, torch.zeros(tokens).long(), tokens - answer_tokens, frozenset())
        for _ in range(2):  # The optimiser has its state only after a step.
            trainer.step([sequence] * sequences, 1e-4, 0.5)
    return count.peak


@pytest.mark.parametrize(("tokens", "answer_tokens"), [(256, 128), (32768, 1024)])
def test_the_plan_at_27b_agrees_with_a_count_that_does_not_grow_with_the_prompts(tokens, answer_tokens, monkeypatch):
    monkeypatch.setattr("dflash_core.decode.attention.scaled_dot_product_attention", attention_as_on_cuda)
    parts = training_plan(CONFIG, PAIR.target, tokens, named_card("H100"), answer_tokens).parts
    planned, counted = sum(parts.values()) - parts["allowance"], counted_bytes(CONFIG, tokens, answer_tokens, 1)
    print(f"{tokens:,} tokens: planned {planned / 1e9:.1f} GB, counted {counted / 1e9:.1f} GB")
    assert planned == pytest.approx(counted, rel=0.15)
    if tokens < 1000:
        assert counted_bytes(CONFIG, tokens, answer_tokens, 4) == pytest.approx(counted, rel=0.001)


def test_plan_says_on_which_card_it_can_be_trained(lens):
    pair = ["example:qwen3.6-27b-drafter", "--target", "example:qwen3.6-27b"]
    found = [lens("plan", *pair, "--card", card, "--json").json["training"]["fits"] for card in ("H100", "RTX 4090")]
    assert found == [True, False]
