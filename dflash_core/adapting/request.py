"""What an adaptation is asked, and whether it can start."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from dflash_core.adapting.splitting import Part, group_numbers, parts_of_groups
from dflash_core.checkpoint.sources.allowed_paths import require_export_path
from dflash_core.config.config import Config
from dflash_core.config.output_file import require_outside_store
from dflash_core.engines.registry import REPLAY, VLLM
from dflash_core.errors import InputError
from dflash_core.export.export import destination_for
from dflash_core.export.layouts import Format, formatted
from dflash_core.families.base.measured import is_of_another_target
from dflash_core.hardware.cards import cards_of, this_cpu
from dflash_core.hardware.gpus import chosen_gpus
from dflash_core.hardware.plan.prompts import prompt_lengths
from dflash_core.hardware.plan.training import TrainingPlan, training_plan
from dflash_core.jobs.devices import DoesNotFitError, request_lengths
from dflash_core.jobs.tracing import require_traceable
from dflash_core.limits import SHORT_PROMPT_TOKENS
from dflash_core.pair.generate import checked_config
from dflash_core.pair.pair import Pair
from dflash_core.prompts.given import default_prompts
from dflash_core.prompts.prompt import Prompt
from dflash_core.review.runnable import require_weights
from dflash_core.runs.contender import Contender, open_contenders
from dflash_core.runs.options import given_options, validated
from dflash_core.runs.request import DEFAULT_NEW_TOKENS, JobRequest, TraceSource
from dflash_core.stats.intervals import MIN_TERMS

FEWEST_PROMPTS, FEWEST_KEPT = 30, 3 * MIN_TERMS
FEWEST_HELD_OUT = 8
FEWEST_NEW_TOKENS = 8
MOST_PROMPTS = 100_000
DECISIVE_FIELDS = ("target_layer_ids", "mask_token_id")
"""Without these no drafter works, and training would paper over a wrong one."""


class Placement(NamedTuple):
    part: Part
    group: int
    is_other: bool = False
    """It is a kept prompt or one of the built-in set, and not the user's traffic."""


class AdaptRequest(JobRequest, frozen=True):
    """Its prompts are the user's, and then the others."""

    placements: list[Placement]
    """One for each prompt."""
    output: str
    overwrite: bool = False
    export_anyway: bool = False
    hand_over: bool = False
    """Train nothing, and write into `output` what speculators needs for that."""
    steps: int | None = Field(default=None, ge=1, le=10**8)
    minutes: float | None = Field(default=None, gt=0, le=10**6)
    learning_rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    seed: int = Field(default=0, ge=0, lt=2**31)

    @property
    def wants_spare_layers(self) -> bool:
        return False

    def indexes(self, part: Part, is_other: bool = False) -> list[int]:
        return [index for index, each in enumerate(self.placements) if (each.part, each.is_other) == (part, is_other)]

    @property
    def has_kept(self) -> bool:
        return bool(self.indexes(Part.TRAIN, is_other=True))

    @property
    def split_text(self) -> str:
        train, choose, judge = (len(self.indexes(part)) for part in Part)
        kept = f", with {len(self.indexes(Part.TRAIN, True)):,} kept ones mixed in" if self.has_kept else ""
        return f"{train:,} prompts train it{kept}, {choose:,} choose the step, and {judge:,} judge it once."


def adapt_request(
    pair: Pair, config: Config, prompts: Sequence[Prompt], keep: Sequence[Prompt] = (), **options: Any
) -> AdaptRequest:
    """`options` are AdaptRequest's fields; None takes the default."""
    if len(prompts) + len(keep) > MOST_PROMPTS:
        raise InputError(f"Adapting takes at most {MOST_PROMPTS:,} prompts. Read fewer.", "--limit")
    values = given_options(options)
    if keep and values.get("trace_folder") and not values.get("trace_url"):
        raise InputError("Stored hidden states have no answers to other prompts. Leave those out.", "--keep")
    others = keep or (
        [] if values.get("answers_from_file") else _built_in(pair, values.get("max_new_tokens", DEFAULT_NEW_TOKENS))
    )
    placed = _placed(prompts, others, bool(keep), values.get("seed", 0))
    return validated(
        AdaptRequest,
        target=pair.target.checkpoint.location,
        contenders=[{"drafter": pair.drafter.checkpoint.location, "config": checked_config(pair, config).document}],
        prompts=[prompt for prompt, _ in placed],
        placements=[placement for _, placement in placed],
        **values,
    )


def _built_in(pair: Pair, new_tokens: int) -> list[Prompt]:
    """Its short prompts, so that they neither take long to trace nor exceed the target's positions."""
    prompts, positions = default_prompts(pair), pair.target.max_position_embeddings or math.inf
    lengths = zip(prompts, prompt_lengths(pair.target.checkpoint, prompts), strict=True)
    return [prompt for prompt, length in lengths if length <= min(SHORT_PROMPT_TOKENS, positions - new_tokens)]


def _placed(
    own: Sequence[Prompt], others: Sequence[Prompt], are_kept: bool, seed: int
) -> list[tuple[Prompt, Placement]]:
    """An other prompt that is like one of the user's is left out, since it would show nothing about forgetting."""
    prompts = [*own, *others]
    groups = group_numbers(prompts)
    own_firsts = {group: prompts[group] for group in groups[: len(own)]}
    other_firsts = {group: prompts[group] for group in groups[len(own) :] if group not in own_firsts}
    counted = "near-duplicates and the turns of one conversation count as one"
    if len(own_firsts) < FEWEST_PROMPTS:
        raise InputError(
            f"Adapting needs at least {FEWEST_PROMPTS} different prompts, to train, to choose a step and to judge, but "
            f"there are {len(own_firsts)}: {counted}. 100 or more give a clear result.",
            "--prompts",
        )
    if are_kept and len(other_firsts) < FEWEST_KEPT:
        raise InputError(
            f"Keeping needs at least {FEWEST_KEPT} prompts that differ from those to adapt to, but there are "
            f"{len(other_firsts)}: {counted}.",
            "--keep",
        )
    parts = parts_of_groups(own_firsts, seed, FEWEST_HELD_OUT)
    parts |= parts_of_groups(other_firsts, seed, MIN_TERMS) if are_kept else dict.fromkeys(other_firsts, Part.JUDGE)
    return [
        (prompt, Placement(parts[group], group, index >= len(own)))
        for index, (prompt, group) in enumerate(zip(prompts, groups, strict=True))
        if index < len(own) or group in other_firsts
    ]


def decisive_guesses(config: Config) -> list[str]:
    """What was calibrated on these weights still holds for a fine-tune of the target, which is a reason to adapt."""
    return [
        name for name in DECISIVE_FIELDS if name in config.guessed and not is_of_another_target(config.origins[name])
    ]


def plan_of(request: AdaptRequest, contender: Contender) -> TrainingPlan | None:
    """On the largest device that the job may use. None where a GPU's memory is unknown."""
    gpus = chosen_gpus(request.gpus)
    cards = cards_of(gpus, as_if_idle=True) if gpus else [this_cpu()]
    if not (cards and contender.config):
        return None
    longest = max(request_lengths(request, [contender]))
    card = max(cards, key=lambda each: each.free_bytes)
    return training_plan(contender.config, contender.target, longest, card, request.max_new_tokens)


def require_adaptable(request: AdaptRequest) -> None:
    (contender,) = open_contenders(request)
    if contender.drafter is None:
        raise InputError("Only a DFlash, DSpark or EAGLE-3 drafter is adapted. speculators trains MTP heads.")
    pair, config = contender.drafter
    require_weights(pair.drafter.checkpoint, pair.target.checkpoint)
    REPLAY.require_contender(contender)
    require_traceable(request, pair.target.checkpoint)
    if request.max_new_tokens < FEWEST_NEW_TOKENS and request.trace_source is not TraceSource.STORED:
        raise InputError(
            f"Answers of under {FEWEST_NEW_TOKENS} tokens are too short to learn from.", "--max-new-tokens"
        )
    require_export_path(folder := Path(request.output))
    if request.hand_over:
        _require_handable(pair, config, folder)
        return
    if config["selector_rank"]:
        raise InputError("DFlash2's selector has a loss of its own, which only speculators trains.", "--hand-over")
    destination_for(pair, folder, request.overwrite)
    if not request.skip_memory_check and (plan := plan_of(request, contender)) and not plan.fits:
        raise DoesNotFitError(
            f"Training this drafter does not fit one device. {plan.verdict} That is calculated, not measured. Skip "
            "the memory check to try anyway, or hand it over to speculators, which shards it over several.",
            "--hand-over",
        )


def _require_handable(pair: Pair, config: Config, folder: Path) -> None:
    if cause := VLLM.why_not_target(pair.target.checkpoint):
        raise InputError(f"speculators reads the target's files as vLLM does. {cause}")
    formatted(pair, config, Format.SPECULATORS)
    require_outside_store(folder)
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Name a new folder for the hand-over.")
