"""The adaptation itself: train, keep the best step, and judge that once."""

import math
import random
import time
from collections.abc import Iterator, Sequence
from statistics import fmean

import torch
from torch import Tensor

from dflash_core.adapting.losses import LOSSES
from dflash_core.adapting.replaying import Replayer
from dflash_core.adapting.request import AdaptRequest
from dflash_core.adapting.splitting import Part
from dflash_core.adapting.steps import as_stored, save_step, saved_step
from dflash_core.adapting.teacher import teacher_of
from dflash_core.adapting.trainer import (
    SEQUENCES_A_STEP,
    Trainer,
    has_drafts_to_learn,
    training_dtype,
    usual_learning_rate,
)
from dflash_core.adapting.verdict import MAY_REFLECT, Adaptation, AdaptFacts, Change, Point, best_point
from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.checkpoint.sources.hub_id import public_name
from dflash_core.config.config import Config
from dflash_core.errors import InputError, RunError
from dflash_core.families.base.fields import ADAPTED_KEY
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.pair.pair import Pair, open_model, pair_of
from dflash_core.replay.trace_file import TracedPrompt
from dflash_core.store.run_record import RESULT
from dflash_core.target.fingerprint import fingerprint_of
from dflash_core.training.records import short_hash

BEST = "best"
"""The folder, in the run's own, that holds the best step."""
USUAL_PASSES, FEWEST_STEPS, MOST_STEPS = 16, 100, 20_000
"""Without a budget, each prompt is trained on so often, with other anchors each time."""
REPLAYS, LONGEST_WITHOUT_REPLAY_S = 10, 600
PATIENCE = 5
"""Without a budget, it ends after so many replays that found no better step."""
LOSS_POINTS = 100


class Adapter:
    def __init__(self, request: AdaptRequest, pair: Pair, config: Config, reporter: StoreReporter) -> None:
        self.request, self.pair, self.config, self.reporter = request, pair, config, reporter
        self.loss, self.folder = LOSSES[config.family.method], reporter.folder / BEST
        self.replayer = Replayer(request, pair, config, reporter, needs_last=self.loss.distils)
        self.learning_rate = request.learning_rate or usual_learning_rate(config["hidden_size"])
        self.parent_sha256 = digest = checkpoint_digest(pair.drafter.checkpoint, reporter.stage)
        trace, budget = self.replayer.trace, (request.steps, request.minutes, self.learning_rate, request.seed)
        self.recipe = short_hash(
            digest, config.spec, trace.folder.name, [path.name for path in trace.paths], request.placements, budget
        )
        self.points: list[Point] = []
        weights = {pair.drafter.checkpoint.location: digest, pair.target.checkpoint.location: trace.target_sha256}
        reporter.add_facts(
            AdaptFacts(
                recipe=self.recipe,
                drafter_sha256=digest,
                weights=weights,
                loss_name=self.loss.name,
                learning_rate=self.learning_rate,
                engine_version=f"replay, torch {torch.__version__}",
            )
        )

    @property
    def adapted(self) -> Pair:
        """The best step. Until one beats it, that is the parent."""
        has_step = best_point(self.points).step
        return pair_of(open_model(str(self.folder)), self.pair.target.checkpoint) if has_step else self.pair

    def run(self) -> Adaptation:
        is_trained = self._take_up_earlier_run()
        if not self.points:
            self._replay(Point(step=0), self.replayer.weights_of(self.pair))
        if not is_trained:
            self._train()
        self.reporter.add_facts(AdaptFacts(is_trained=True))
        return self._judge()

    def _take_up_earlier_run(self) -> bool:
        """Go on from the best step of the latest run of this recipe. Returns whether that had finished training."""
        for run in reversed(self.reporter.earlier_runs()):
            facts, folder = AdaptFacts.model_validate_json(run.facts_json), self.reporter.folder_of(run.id) / BEST
            if facts.recipe == self.recipe and not run.is_active and (step := saved_step(folder)):
                weights = self.replayer.weights_of(
                    pair_of(open_model(str(folder)), self.pair.target.checkpoint), torch.float32
                )
                for point in map(Point.model_validate_json, self.reporter.entries(run.id, RESULT)):
                    if point.step <= step or facts.is_trained:
                        self._add(point)
                self._save(as_stored(weights, self.pair), step)
                goes_on = "It is judged again." if facts.is_trained else "Training goes on from there."
                self.reporter.note(f"Step {step:,}, the best of {run.title}, is taken over. {goes_on}")
                return facts.is_trained
        return False

    def _train(self) -> None:
        own, kept = (
            list(filter(has_drafts_to_learn, self.replayer.part(Part.TRAIN, other))) for other in (False, True)
        )
        if not own:
            raise InputError("Every answer of the target ends after one token, so there is nothing to train on.")
        start, request = self.points[-1], self.request
        torch.manual_seed(request.seed + start.step)
        trainer, has_budget = self._trainer(own), bool(request.steps or request.minutes)
        usual_steps = min(max(USUAL_PASSES * (len(own) + len(kept)) // SEQUENCES_A_STEP, FEWEST_STEPS), MOST_STEPS)
        steps, seconds = request.steps or (math.inf if has_budget else usual_steps), 60 * (request.minutes or math.inf)

        def progress_at(point: Point) -> float:
            return min(1.0, max(point.step / steps, point.seconds / seconds))

        began, losses, now, replayed = time.monotonic() - start.seconds, [], start, start
        for batch in _batches(own, kept, random.Random(request.seed + start.step)):
            if progress_at(now) == 1 or (not has_budget and self._replays_since_best() >= PATIENCE):
                return
            losses.append(float(trainer.step(batch, self.learning_rate, progress_at(now))))
            now = Point(step=now.step + 1, seconds=time.monotonic() - began, loss=fmean(losses))
            self._require_finite(now)
            self.reporter.stage("Training", progress := progress_at(now))
            is_overdue = now.seconds - replayed.seconds > LONGEST_WITHOUT_REPLAY_S
            if is_overdue or int(progress * REPLAYS) > int(progress_at(replayed) * REPLAYS):
                self._replay(replayed := now, as_stored(trainer.weights, self.pair))
            elif progress - progress_at(self.points[-1]) >= 1 / LOSS_POINTS:
                self._add(now)
            else:
                continue
            losses.clear()

    def _trainer(self, sequences: Sequence[TracedPrompt]) -> Trainer:
        replayer = self.replayer
        teacher = teacher_of(self.pair.target, replayer.head, sequences) if self.loss.distils else None
        if self.loss.distils and teacher is None:
            self.reporter.note(
                "This target's probabilities could not be rebuilt from its last layer, so only its tokens were taught."
            )
        weights, dtype = replayer.weights_of(self.adapted, torch.float32), training_dtype(replayer.head.device)
        return Trainer(self.config, weights, replayer.embedding, replayer.head, teacher, dtype)

    def _require_finite(self, point: Point) -> None:
        if not math.isfinite(point.loss or 0):
            best = best_point(self.points).step
            kept = (
                f"The best before that, step {best:,}, is in {self.folder}." if best else "No earlier step was better."
            )
            raise RunError(
                f"The loss went to {point.loss} at step {point.step:,}, so training ended and nothing was exported. "
                f"{kept} Try a learning rate below {self.learning_rate:.2g}."
            )

    def _replays_since_best(self) -> int:
        best = best_point(self.points).step
        return sum(bool(each.own) for each in self.points if each.step > best)

    def _add(self, point: Point) -> None:
        self.points.append(point)
        self.reporter.add_result(point)

    def _replay(self, point: Point, weights: dict[str, Tensor]) -> None:
        if not all(each.isfinite().all() for each in weights.values()):
            self._require_finite(point.model_copy(update={"loss": math.nan}))
        own, kept = self.replayer.lengths(
            weights, *(self.request.indexes(Part.CHOOSE, other) for other in (False, True))
        )
        self._add(point.model_copy(update={"own": own, "kept": kept}))
        if point.step and best_point(self.points).step == point.step:
            self._save(weights, point.step)

    def _save(self, weights: dict[str, Tensor], step: int) -> None:
        """Its config has no origins: whatever the parent's values rested on, these weights were trained with them."""
        request, drafter = self.request, self.pair.drafter.checkpoint
        record = {
            "parent": {"name": public_name(drafter.location), "sha256": self.parent_sha256},
            "target_sha256": self.replayer.trace.target_sha256,
            "step": step,
            "loss": self.loss.name,
            "learning_rate": self.learning_rate,
            "trained_prompts": sum(each.part is Part.TRAIN for each in request.placements),
            **request.model_dump(
                include={"steps", "minutes", "seed", "max_new_tokens", "thinking", "reasoning_effort"}
            ),
            "note": MAY_REFLECT,
        }
        config = Config(self.config.settings | {ADAPTED_KEY: record}, {}).for_target(fingerprint_of(self.pair.target))
        save_step(self.folder, weights, config, step)
        self.reporter.add_facts(AdaptFacts(saved_step=step))

    def _judge(self) -> Adaptation:
        self.reporter.stage("Judging the best step")
        parts = [self.request.indexes(Part.JUDGE, other) for other in (False, True)]
        before, after = (
            self.replayer.lengths(self.replayer.weights_of(each), *parts) for each in (self.pair, self.adapted)
        )
        own, others = (
            Change(prompts=len(indexes), before=first, after=second) if first and second else None
            for indexes, first, second in zip(parts, before, after, strict=True)
        )
        assert own
        step, drafts = best_point(self.points).step, self.replayer.drafts
        return Adaptation(step=step, drafts=drafts, own=own, others=others, are_others_kept=self.request.has_kept)


def _batches(own: list[TracedPrompt], kept: list[TracedPrompt], chance: random.Random) -> Iterator[list[TracedPrompt]]:
    """Kept prompts get their share of each batch, but at least one place and at most half."""
    share = round(SEQUENCES_A_STEP * len(kept) / (len(own) + len(kept)))
    kept_places = min(max(share, 1), SEQUENCES_A_STEP // 2) if kept else 0
    streams = [_endless(own, chance)] * (SEQUENCES_A_STEP - kept_places) + [_endless(kept, chance)] * kept_places
    while True:
        yield list(map(next, streams))


def _endless(sequences: list[TracedPrompt], chance: random.Random) -> Iterator[TracedPrompt]:
    while True:
        yield from chance.sample(sequences, len(sequences))
