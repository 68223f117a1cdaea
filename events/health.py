"""How requests to models have gone: as clients report it, and as the service sums it up."""

from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from .turn import Failure
from .value import EMPTY, Instant, Value

WINDOW = 60.0  # seconds for which a request counts

Span = Annotated[float, Meta(ge=0, le=10**9)]  # seconds
Many = Annotated[int, Meta(ge=0, le=10**6)]
ModelState = Literal["well", "failing", "held", "coming back"]

# A stream is reported twice, at its first token and at its end. Other requests are reported once.
Stage = Literal["whole", "first token", "rest"]
Place = tuple[str, tuple[str, str, str]]  # a definition, and its model's provider, name and URL
WAITS = 8  # the most sample waits in one item of a report


class WaitKind(NamedTuple):
    """A kind of wait for a token. Only waits of one kind are compared with each other."""

    streamed: bool
    effort: str
    between_tokens: bool  # else it is for the first token


class Requests(Value, frozen=True, kw_only=True):
    """Requests to one model with the same outcome. `loop` and `turn` name one of them."""

    loop: str
    turn: str
    count: Many = 1
    failure: Failure | None = None
    stage: Stage = "whole"
    streamed: bool = False
    key: Annotated[str, Meta(max_length=16)] = ""  # a label that tells API keys apart
    ago: Span = 0  # since the last of them reached that stage, or failed
    sent_ago: Span | None = None  # since the last of them was sent
    seconds: Span = 0  # the total time of the good ones to their first token
    slowest: Span = 0
    # Some of those times; at the stage "rest", each stream's longest gap between tokens.
    waits: Annotated[tuple[Span, ...], Meta(max_length=WAITS)] = ()
    # With a count of 0:
    waiting: Span = 0  # for how long one request of this loop has been waiting for a token
    silent: Many = 0  # how many of the client's requests have yielded nothing for long


class WaitLimit(Value, frozen=True):
    """How long a run that has a fallback should wait for a model that has been failing."""

    place: Place
    kind: WaitKind | None  # None is any other wait for a first token
    seconds: float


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
    failing_since: Instant | None = None  # if it has no failover; as this replica saw it
    requests: int = 0
    failures: Mapping[str, int] = EMPTY  # by kind
    latency: float | None = None  # the mean seconds to a first token
    slowest: float | None = None
    silent: int = 0
