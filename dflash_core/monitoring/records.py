"""What a monitor is asked, and what it records beside its points."""

from pydantic import BaseModel, Field, field_validator

from dflash_core.hosts import server_root
from dflash_core.monitoring.alerts import Alert, Reference
from dflash_core.runs.request import BaseRequest
from dflash_core.store.facts import RunFacts

USUAL_INTERVAL_S = 15
MOST_URLS, MOST_EVENTS = 64, 200
AWAY = "away"


class MonitorRequest(BaseRequest, frozen=True):
    urls: list[str] = Field(min_length=1, max_length=MOST_URLS)
    interval_s: float = Field(default=USUAL_INTERVAL_S, ge=0.1, le=3600)
    duration_s: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """None means until it is stopped."""
    reference: Reference | None = None
    is_dashboards: bool = False
    """The dashboard starts it again whenever that is restarted."""

    @field_validator("urls")
    @classmethod
    def _as_server_roots(cls, urls: list[str]) -> list[str]:
        return list(dict.fromkeys(server_root(url).removesuffix("/metrics") for url in urls))


class AddressState(BaseModel, frozen=True, defer_build=True):
    state: str
    cause: str = ""
    """Why it is away."""
    engines: list[str] = []
    models: list[str] = []


class Event(BaseModel, frozen=True, defer_build=True):
    at: float
    text: str


class MonitorFacts(RunFacts, frozen=True):
    addresses: dict[str, AddressState] = Field(default={})
    events: list[Event] = Field(default=[])
    alerts: list[Alert] = Field(default=[])
    """Of these two, only the latest are kept."""
