"""The commands by which an agent records its turns."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Annotated, Any

from msgspec import Meta

from .. import limits
from ..diversion import Diversion
from ..errors import ChangeError
from ..health import Requests
from ..loop import Revision
from ..record import encode
from ..score import check_scores
from ..spend import RequestUsage, Spend, TurnSpend
from ..subjects import check_name
from ..turn import Ending, Failure, SpendStop
from ..value import Count, Instant, Value, freeze, in_utc
from .base import Command, Id

Seconds = Annotated[float, Meta(gt=0, le=limits.LEASE)]
DEFAULT_LEASE = 30.0

_options_of = attrgetter(*Command.__struct_fields__)
_NO_OPTIONS = _options_of(Command())


class Stale(Value, frozen=True, kw_only=True):
    """A turn that began while loopsteer could not be reached."""

    version: Count
    started_at: Instant
    # With version 0, for a loop that began offline: what the turn ran on.
    definition: Revision | None = None
    mode: str = ""
    diverted_by: Diversion | None = None  # as in the turn's Handle

    def __post_init__(self) -> None:
        if (self.version == 0) != (self.definition is not None):
            raise ValueError("Expected a version of at least 1, or else a definition")
        in_utc(self, "started_at")


class TurnCommand(Command, frozen=True, kw_only=True):
    has_preview = False

    turn: Id

    def __post_init__(self) -> None:
        limits.check_text("turn", self.turn, limits.WORD)
        super().__post_init__()


class TurnStart(TurnCommand, frozen=True, kw_only=True):
    """Record a turn, and pin the Handle that it runs under."""

    verb = "turn_start"

    lease: Seconds = DEFAULT_LEASE
    lease_id: str | None = None
    trace_id: str | None = None
    stale: Stale | None = None
    continues: Id | None = None
    fallback: Id | None = None
    host: Id | None = None
    # The spend limits that the client finds reached. A client that gives this checks each request
    # itself, so its start is not refused for a limit.
    reached: tuple[str, ...] | None = None

    def _check(self) -> None:
        for field in ("trace_id", "continues", "fallback", "host"):
            limits.check_text(field, getattr(self, field), limits.WORD)
        if self.lease_id is not None:
            check_name(self.lease_id, "lease_id")
        if not (isinstance(self.lease, int | float) and 0 < self.lease <= limits.LEASE):
            message = f"a lease is more than 0 and at most {limits.LEASE} seconds"
            raise ChangeError("bad_request", message, field="lease")


class TurnRenew(Command, frozen=True, kw_only=True):
    """Extend one turn's own lease; or a client's, and with it all the turns that name it."""

    verb = "turn_renew"
    has_preview = False

    turn: Id | None = None
    lease_id: str | None = None
    lease: Seconds = DEFAULT_LEASE
    complete_at: Instant | None = None
    release: bool = False

    def _check(self) -> None:
        limits.check_text("turn", self.turn, limits.WORD)
        in_utc(self, "complete_at")
        if (self.turn is None) == (self.lease_id is None):
            raise ChangeError("bad_request", "give either turn or lease_id", field="turn")
        if self.lease_id is not None:
            check_name(self.lease_id, "lease_id")
        elif self.lease != DEFAULT_LEASE or self.complete_at or self.release:
            message = "lease, complete_at and release go with a lease_id"
            raise ChangeError("bad_request", message, field="lease_id")


class OneEnd(TurnCommand, frozen=True, kw_only=True):
    """How one turn ended."""

    outcome: Ending
    served_model: str | None = None
    served_models: tuple[str, ...] = ()
    failure: Failure | None = None
    sent_effort: str | None = None  # as the provider got it; "unset" if it got none
    usage: Mapping[str, Any] | None = None  # of the whole turn
    requests: tuple[RequestUsage, ...] = ()  # for the service to price, each by itself
    spend: tuple[Spend, ...] = ()  # or else running totals, from an agent that prices its own
    ended_at: Instant | None = None
    reported: bool = False  # if false, the model's health counts the turn as one request
    no_request: bool = False  # the agent is sure that it asked no model
    stopped_by: SpendStop | None = None

    def _check(self) -> None:
        in_utc(self, "ended_at")
        limits.check_text("served_model", self.served_model, limits.REASON)
        limits.check_text("served_models", "".join(self.served_models), limits.REASON)
        limits.check_size("served_models", len(self.served_models), limits.BATCH, "items")
        limits.check_text("sent_effort", self.sent_effort, limits.WORD)
        if self.stopped_by:
            check_name(self.stopped_by.limit, "stopped_by.limit")
        limits.check_size("spend", len(self.spend), limits.TOTALS, "items")
        if self.usage:
            limits.check_size("usage", len(encode(self.usage)), limits.USAGE)


class OtherEnd(Value, frozen=True):
    loop: str
    end: OneEnd


class TurnEnd(OneEnd, frozen=True, kw_only=True):
    """Record how a turn ended, and with it any others of the sender's: all of them, or none."""

    verb = "turn_end"
    size_limit = 2 * limits.REQUEST

    others: tuple[OtherEnd, ...] = ()

    def _check(self) -> None:
        super()._check()
        limits.check_size("others", len(self.others), limits.REPORT, "items")
        for other in self.others:
            check_name(other.loop, "others")
            has_options = self.if_version is not None or _options_of(other.end) != _NO_OPTIONS
            if has_options or "withdrawn" in (self.outcome, other.end.outcome):
                message = "ends that come together share their options, and none is `withdrawn`"
                raise ChangeError("bad_request", f"{message} or has `if_version`", field="others")


class Score(TurnCommand, frozen=True, kw_only=True):
    """Give a turn's run named numbers. Each replaces any that the run had by that name."""

    verb = "score"

    scores: Mapping[str, float]

    def _check(self) -> None:
        check_scores(self.scores)
        freeze(self)


class Report(Command, frozen=True, kw_only=True):
    """Tell how requests have gone, for the fleet's health, and what open turns have spent."""

    verb = "report"
    has_preview = False

    requests: Sequence[Requests] = ()
    turns: Sequence[TurnSpend] = ()  # only these make a record

    def _check(self) -> None:
        limits.check_size("requests", len(self.requests), limits.REPORT, "items")
        limits.check_size("turns", len(self.turns), limits.REPORT, "items")
