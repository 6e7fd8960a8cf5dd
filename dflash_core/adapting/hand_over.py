"""Training on several devices is left to speculators. This writes its data, its first weights and its commands."""

import json
import math
import shlex
import stat
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pyarrow
import torch
from safetensors.torch import save_file

from dflash_core.adapting.losses import LOSSES
from dflash_core.adapting.replaying import Replayer
from dflash_core.adapting.request import AdaptRequest
from dflash_core.adapting.splitting import Part
from dflash_core.adapting.steps import as_stored, save_step
from dflash_core.adapting.trainer import has_drafts_to_learn, usual_learning_rate
from dflash_core.config.config import Config
from dflash_core.engines.registry import VLLM
from dflash_core.export.export import destination_for, exporting_to, write_export
from dflash_core.export.layouts import Format, format_warnings
from dflash_core.export.scratch import require_room
from dflash_core.pair.pair import Pair, open_model, pair_of
from dflash_core.replay.stored_rows import STATES_FOLDER
from dflash_core.replay.trace_file import TracedPrompt
from dflash_core.runs.reporter import Reporter

DATA, START, CHECKPOINTS, HELD_OUT, SCRIPT = "data", "start", "checkpoints", "held-out.jsonl", "commands.sh"
EPOCHS = 5
PACKED_TOKENS = 1024
"""speculators packs sequences into rows of a multiple of this, and cuts off any that is longer than a row."""


def hand_over(request: AdaptRequest, pair: Pair, config: Config, reporter: Reporter) -> list[str]:
    """Returns the commands. The folder appears whole or not at all, and is private, since it holds the prompts."""
    replayer, folder = Replayer(request, pair, config, reporter, needs_last=True), Path(request.output).absolute()
    trained = [
        each for other in (False, True) for each in replayer.part(Part.TRAIN, other) if has_drafts_to_learn(each)
    ]
    # speculators validates on the last rows of its data.
    validated = list(filter(has_drafts_to_learn, replayer.part(Part.CHOOSE)))
    commands = _commands(request, pair, config, folder, trained, validated)
    for warning in format_warnings(pair, config, Format.SPECULATORS):
        reporter.note(warning)
    with exporting_to(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".dflash-lens-") as scratch:
            (new := Path(scratch, "new")).mkdir(stat.S_IRWXU)
            _write_start(new / START, replayer, reporter)
            layers = [*config.spec.target_layer_ids, pair.target.num_hidden_layers - 1]
            _write_data(new / DATA, [*trained, *validated], layers, reporter)
            judges = (request.prompts[index] for index in request.indexes(Part.JUDGE))
            rows = ({"messages": each.conversation, "category": each.category, "tools": each.tools} for each in judges)
            (new / HELD_OUT).write_text("".join(json.dumps(row) + "\n" for row in rows))
            (new / CHECKPOINTS).mkdir()
            (new / SCRIPT).write_text("\n".join(commands) + "\n")
            new.rename(folder)
    return commands


def _write_start(folder: Path, replayer: Replayer, reporter: Reporter) -> None:
    pair, config = replayer.pair, replayer.config
    if LOSSES[config.family.method].trains_head:  # speculators would leave such a drafter a random embedding.
        weights = {"embed_tokens.weight": replayer.embedding} | replayer.weights_of(pair, torch.float32)
        save_step(whole := reporter.scratch / START, as_stored(weights, pair), config, step=0)
        pair = pair_of(open_model(str(whole)), pair.target.checkpoint)
    write_export(pair, config, destination_for(pair, folder, overwrite=False), Format.SPECULATORS, reporter.stage)


def _write_data(folder: Path, sequences: Sequence[TracedPrompt], layers: list[int], reporter: Reporter) -> None:
    """As the datasets library saves a table. The last token of an answer is left out, since it has no states."""
    (folder / STATES_FOLDER).mkdir(parents=True)
    columns = {"input_ids": pyarrow.list_(pyarrow.int64()), "loss_mask": pyarrow.list_(pyarrow.bool_())}
    schema, name = pyarrow.schema(columns | {"seq_len": pyarrow.int64()}), "data-00000-of-00001.arrow"
    with pyarrow.ipc.new_stream(str(folder / name), schema) as table:
        for number, each in enumerate(sequences):
            reporter.stage("Writing the training data", number / len(sequences))
            tokens = each.tokens[:-1].cpu()
            states = each.outputs(layers, slice(len(tokens))).unflatten(1, (len(layers), -1)).cpu()
            require_room(path := folder / STATES_FOLDER / f"hs_{number}.safetensors", states.nbytes)
            save_file({"token_ids": tokens, "hidden_states": states}, path)
            is_answer = [place >= each.prompt_length for place in range(len(tokens))]
            row = {"input_ids": tokens.tolist(), "loss_mask": is_answer, "seq_len": len(tokens)}
            table.write_batch(pyarrow.RecordBatch.from_pylist([row], schema))
    state: dict[str, object] = {"_data_files": [{"filename": name}], "_fingerprint": "dflash-lens", "_split": None}
    state |= {"_format_type": "torch", "_format_columns": None, "_format_kwargs": {}, "_output_all_columns": False}
    (folder / "state.json").write_text(json.dumps(state))
    (folder / "dataset_info.json").write_text("{}")


def _commands(
    request: AdaptRequest,
    pair: Pair,
    config: Config,
    folder: Path,
    trained: Sequence[TracedPrompt],
    validated: Sequence[TracedPrompt],
) -> list[str]:
    target, longest = pair.target.checkpoint, max(len(each.tokens) for each in (*trained, *validated))
    training = {
        "--speculator-type": "dflash2" if config["selector_rank"] else config.family.method,
        "--verifier-name-or-path": VLLM.printed_target(target)[1],
        "--from-pretrained": folder / START,
        "--data-path": folder / DATA,
        "--save-path": folder / CHECKPOINTS,
        "--on-missing": "raise",
        "--train-data-ratio": f"{(len(trained) + 0.5) / (len(trained) + max(1, len(validated))):.8f}",
        "--total-seq-len": PACKED_TOKENS * math.ceil(longest / PACKED_TOKENS),
        "--optimizer": "adamw",
        "--lr": f"{request.learning_rate or usual_learning_rate(config['hidden_size']):.3g}",
        "--epochs": EPOCHS,
        "--seed": request.seed,
        **({"--max-steps": request.steps} if request.steps else {}),
    }
    tracking = {
        "--target": target.location,
        "--prompts": folder / HELD_OUT,
        "--max-new-tokens": request.max_new_tokens,
        "--against": folder / START,
        **({"--reasoning-effort": request.reasoning_effort} if request.reasoning_effort else {}),
    }
    thinking = [] if request.thinking is None else ["--thinking" if request.thinking else "--no-thinking"]
    launch = ["torchrun", "--standalone", "--nproc-per-node", "gpu", "-m", "speculators.train", "--fsdp-shard"]
    follow = ["dflash-lens", "track", str(folder / CHECKPOINTS), *thinking, "--watch"]
    return [
        shlex.join([*start, *(str(word) for flag in flags.items() for word in flag)])
        for start, flags in ((launch, training), (follow, tracking))
    ]
