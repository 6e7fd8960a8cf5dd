"""A target's answers with its layers' outputs, recorded once and then read from disk.

Each prompt is a file of its own, in a folder named by the target's weights, its small files and the dtype.
"""

import gc
import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from dflash_core.calibrate.recorder import Recorder
from dflash_core.checkpoint.digest import checkpoint_digest, fingerprint_with_settings
from dflash_core.checkpoint.stamps import require_unchanged, weight_stamps
from dflash_core.decode.load_target import choose_dtype, load_target, require_loadable_target
from dflash_core.decode.machine import compute_device, report_kernels
from dflash_core.formatting import plural
from dflash_core.store.facts import RunFacts
from dflash_core.store.traces import make_room, trace_folder
from dflash_core.target.target import Target
from dflash_core.workload.calibration import MOST_PROMPTS
from dflash_core.workload.reporter import Reporter
from dflash_core.workload.request import GREEDY, JobRequest, Sampling

FORMAT = 1
SHORT_PROMPT_TOKENS = 256
MAX_ALL_LAYER_PROMPTS = MOST_PROMPTS
"""Only short prompts among this many keep every layer's output, which at 27B costs 655 kB a token."""


@dataclass(frozen=True, eq=False)
class TracedPrompt:
    """One prompt and its answer."""

    index: int
    path: Path
    device: torch.device
    tokens: Tensor  # [prompt + answer]
    prompt_length: int
    layers: frozenset[int]

    @property
    def following(self) -> Tensor:
        """The token after each position. The last position's is a placeholder that no draft reads."""
        return self.tokens.roll(-1)

    def outputs(self, layers: Sequence[int]) -> Tensor:
        """[tokens, len(layers) * hidden]."""
        with safe_open(self.path, "pt") as file:
            return torch.cat([file.get_tensor(f"layer.{layer}") for layer in layers], dim=-1).to(self.device)


class Trace:
    def __init__(self, target: Target, request: JobRequest, reporter: Reporter, sampling: Sampling = GREEDY) -> None:
        self.target, self.request, self.reporter, self.sampling = target, request, reporter, sampling
        self.dtype = choose_dtype(request.dtype)
        self.device = compute_device()
        require_loadable_target(target.checkpoint, rolls_back=False)
        self.stamps = weight_stamps([target.checkpoint])
        digest = checkpoint_digest(target.checkpoint, reporter.stage)
        self.folder = trace_folder(fingerprint_with_settings(target.checkpoint, f"{FORMAT} {digest} {self.dtype}"))
        self.embedding_and_lm_head_path = self.folder / "borrowed.safetensors"
        self.paths = [self._path(index) for index in range(len(request.prompts))]
        reporter.add_facts(RunFacts(target_sha256=digest, dtype=str(self.dtype).removeprefix("torch.")))

    def _path(self, index: int) -> Path:
        request, prompt = self.request, self.request.prompts[index]
        key = [
            prompt.content,
            request.max_new_tokens,
            request.thinking,
            prompt.answer if request.answers_from_file else None,
            *[self.sampling.for_prompt(index).model_dump()] * bool(self.sampling.temperature),
        ]
        return self.folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]}.safetensors"

    def sequences(self, taps: Sequence[int], indexes: Sequence[int] | None = None) -> list[TracedPrompt]:
        """The prompts at `indexes`, with at least these layers. The target is loaded only if something is missing,
        and then needs the device's memory: the caller should hold no drafter.
        """
        indexes = range(len(self.paths)) if indexes is None else indexes
        for path in filter(Path.exists, (*self.paths, self.embedding_and_lm_head_path)):
            path.touch()  # The least recently used files are the first to go.
            self._drop_if_damaged(path)
        known = {index: self._read(index) for index in indexes}
        missing = {
            i: found
            for i, found in known.items()
            if not found or not self._layers_to_keep(i, found.prompt_length, taps) <= found.layers
        }
        if missing or not self.embedding_and_lm_head_path.exists():
            self._record(missing, taps)
            known |= {index: self._read(index) for index in missing}
        return list(filter(None, known.values()))

    def _drop_if_damaged(self, path: Path) -> None:
        try:
            with safe_open(path, "pt"):
                pass
        except SafetensorError:
            path.unlink()
            self.reporter.note("A part of the target's trace was cut short or damaged, so it was recorded again.")

    def _layers_to_keep(self, index: int, prompt_length: int, taps: Sequence[int]) -> frozenset[int]:
        keeps_all_layers = index < MAX_ALL_LAYER_PROMPTS and prompt_length <= SHORT_PROMPT_TOKENS
        return frozenset(range(self.target.num_hidden_layers) if keeps_all_layers else taps)

    def _read(self, index: int) -> TracedPrompt | None:
        if not self.paths[index].exists():
            return None
        with safe_open(self.paths[index], "pt") as file:
            layers = frozenset(int(key.removeprefix("layer.")) for key in file.keys() if key != "tokens")  # noqa: SIM118
            tokens, prompt_length = (
                file.get_tensor("tokens").to(self.device, copy=True),
                int(file.metadata()["prompt_length"]),
            )
        return TracedPrompt(index, self.paths[index], self.device, tokens, prompt_length, layers)

    def _record(self, missing: dict[int, TracedPrompt | None], taps: Sequence[int]) -> None:
        _release_memory()
        with tempfile.TemporaryDirectory(prefix="dflash-lens-") as scratch:
            offload = Path(scratch) if self.request.answers_from_file else None
            recorder = Recorder(
                *load_target(
                    self.target.checkpoint, self.dtype, self.reporter.stage, offload, self.request.layers_per_gpu
                ),
                self.request,
                self.sampling,
            )
            report_kernels(recorder.target, self.reporter)
            if not self.embedding_and_lm_head_path.exists():
                self._save(self.embedding_and_lm_head_path, recorder.embedding_and_lm_head(), {})
            prompts = recorder.prompt_tokens(missing)
            done = 0
            for batch in recorder.batches(prompts):
                stage = f"Recording the target's answers to {plural(len(missing), 'prompt')}"
                self.reporter.stage(stage, done / len(missing))
                earlier = {index: found for index in batch if (found := missing[index])}
                answers = recorder.answers({index: prompts[index] for index in batch if index not in earlier})
                tokens = [earlier[i].tokens.tolist() if i in earlier else prompts[i] + answers[i] for i in batch]
                layers = [
                    self._layers_to_keep(i, len(prompts[i]), taps) | (earlier[i].layers if i in earlier else set())
                    for i in batch
                ]
                for index, own, outputs in zip(batch, tokens, recorder.outputs(tokens, layers), strict=True):
                    tensors = {f"layer.{layer}": output for layer, output in outputs.items()} | {
                        "tokens": torch.tensor(own)
                    }
                    self._save(self.paths[index], tensors, {"prompt_length": str(len(prompts[index]))})
                done += len(batch)
        del recorder
        _release_memory()  # The drafter needs it next.

    def _save(self, path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
        require_unchanged(self.stamps)  # A trace of changed weights must not be saved under the old fingerprint.
        make_room(sum(tensor.nbytes for tensor in tensors.values()), {*self.paths, self.embedding_and_lm_head_path})
        temporary = path.with_name(f"{os.getpid()}.part.safetensors")
        try:
            save_file(tensors, temporary, metadata)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)

    def embedding_and_lm_head(self) -> tuple[Tensor, Tensor]:
        """Read the target's embedding and head, each [vocabulary, hidden], from the trace's folder."""
        with safe_open(self.embedding_and_lm_head_path, "pt") as file:
            embedding = file.get_tensor("embedding").to(self.device)
            return embedding, file.get_tensor("head").to(self.device) if "head" in file.keys() else embedding  # noqa: SIM118


def _release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
