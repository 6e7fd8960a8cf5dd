"""A DSpark config: DFlash's, with the heads' settings at the top level. SpecForge nests them in dflash_config."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dflash_core.families.base.fields import NULLABLE, Field, by_name
from dflash_core.families.dflash.fields import FIELDS, D
from dflash_core.families.dflash.layout import DFlashLayout
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.parsing.dotted import drop
from dflash_core.parsing.values import Reader, flag, one_of, whole

DSPARK_CLASSES = ("Qwen3DSparkModel", "DSparkDraftModel")
HEAD_TYPES = ("vanilla", "gated", "rnn")
ANCHOR_FIRST = "sample_from_anchor"


def _top(name: str, read: Reader, help: str, absent: Any = None, may_differ: bool = False) -> Field:
    return Field(name, read, help, absent, also=(D + name,), may_differ=may_differ)


OWN_FIELDS = (
    _top(ANCHOR_FIRST, flag, "Whether each position of a block predicts the next token, not its own.", True),
    _top("markov_rank", whole, "Width of the Markov head, which biases each draft by the token before. 0 is none."),
    _top("markov_head_type", one_of(*HEAD_TYPES), "Whether that bias is gated, or has a recurrent state.", "vanilla"),
    _top("enable_confidence_head", flag, "Whether engines load the head that rates each draft.", False, True),
    _top("confidence_head_with_markov", flag, "Whether that head also reads the token before.", False),
)


class DSparkLayout(DFlashLayout):
    fields = by_name(*FIELDS.values(), *OWN_FIELDS)
    nullable = tuple(name for name in NULLABLE if name != ANCHOR_FIRST)
    meaningful_absence = (*DFlashLayout.meaningful_absence, ANCHOR_FIRST)

    def with_values(self, document: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
        changed = super().with_values(document, values)
        if values.get(ANCHOR_FIRST):  # vLLM refuses a true one there.
            drop(changed, D + ANCHOR_FIRST)
        return changed


DSPARK_LAYOUT = DSparkLayout()


@dataclass(frozen=True, kw_only=True)
class DSparkSpec(DrafterSpec):
    draft_vocab_size: int | None = None
    markov_rank: int = 0
    markov_head_type: str = "vanilla"
    confidence_head_with_markov: bool = False
