"""What a job that reads a checkpoint's values is asked, and what it records of the files."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.stamps import version_of
from dflash_core.pair.content import Opener
from dflash_core.pair.pair import open_model
from dflash_core.runs.options import validated
from dflash_core.runs.request import BaseRequest
from dflash_core.store.facts import RunFacts


class WeightsRequest(BaseRequest, frozen=True):
    checkpoint: str
    against: str | None = None
    layers: list[Annotated[int, Field(ge=0)]] = Field(default=[])
    """Empty means every tensor."""

    @property
    def subject(self) -> str:
        return self.checkpoint

    @property
    def locations(self) -> list[str]:
        return [location for location in (self.checkpoint, self.against) if location]

    def versions(self, opened: Opener = open_model) -> list[str]:
        return [version_of(opened(location)) for location in self.locations]


class WeightsFacts(RunFacts, frozen=True):
    versions: list[str] = Field(default=[])
    """What `version_of` gave for each checkpoint."""


def weights_request(checkpoint: Checkpoint, against: Checkpoint | None, layers: Sequence[int] = ()) -> WeightsRequest:
    return validated(
        WeightsRequest, checkpoint=checkpoint.location, against=against and against.location, layers=sorted(set(layers))
    )
