"""How requests to models have gone: as clients report it, and as the service sums it up."""

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta

from .turn import Failure
from .value import EMPTY, Value, freeze

WINDOW = 60.0  # seconds for which a request counts

Span = Annotated[float, Meta(ge=0, le=10**9)]  # seconds
Many = Annotated[int, Meta(ge=0, le=10**6)]
ModelState = Literal["well", "failing", "held", "coming back"]


class Requests(Value, frozen=True, kw_only=True):
    """Requests to one model that ended alike. One of their turns stands for all."""

    loop: str
    turn: str
    count: Many = 1
    failure: Failure | None = None
    ago: Span = 0  # since the last of them began to answer, or failed
    seconds: Span = 0  # that the good ones took until their first token, together
    slowest: Span = 0
    silent: Many = 0  # others, still under way, that have yielded nothing for long


class ModelReport(Value, frozen=True, kw_only=True, omit_defaults=False):
    """One definition's requests to one model, within the window."""

    definition: str
    alias: str | None
    provider: str
    name: str
    base_url: str
    state: ModelState = "well"
    detail: str | None = None  # why it is not well, and what has been done
    override: str | None = None  # the automatic one
    requests: int = 0
    failures: Mapping[str, int] = EMPTY  # by kind
    latency: float | None = None  # the mean seconds to a first token
    slowest: float | None = None
    silent: int = 0

    def __post_init__(self) -> None:
        freeze(self, "failures")
