"""The bodies of commands. Each checks its own limits, in the client as in the service."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Annotated, Any, ClassVar

from msgspec import UNSET, Meta, UnsetType

from . import limits
from .catalog import CatalogEntry, RuntimeChoice
from .definition import Definition
from .diversion import Diversion
from .errors import ChangeError
from .health import Requests
from .loop import Revision
from .model import Dollars, Model
from .override import Parts, Select
from .record import encode
from .rollout import Percent
from .score import check_scores
from .selector import requirements
from .spend import RequestUsage, Spend, TurnSpend
from .spend_limit import WARN_AT, Ask, Fraction, Period
from .subjects import check_actor, check_name
from .team import Team
from .turn import Ending, Failure, SpendStop
from .value import EMPTY, Count, Instant, Positive, Value, freeze, in_utc

Id = Annotated[str, Meta(min_length=1)]
PreviewText = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\.[0-9a-f]{16}\.[0-9]{1,12}$")]
Seconds = Annotated[float, Meta(gt=0, le=limits.LEASE)]
# Commands give durations and not times, so that a resend is identical to the first.
Duration = Annotated[float, Meta(gt=0, le=limits.DURATION)]
DEFAULT_LEASE = 30.0
KEPT_FOR, BARRED_FOR = 8 * 3600.0, 15 * 60.0  # by default, after a person keeps or ends a failover


class ChangeMode(Value, frozen=True):
    mode: str


class ChangeModel(Value, frozen=True):
    model: str | Model


class ChangeEffort(Value, frozen=True):
    effort: str


ChangeItem = ChangeMode | ChangeModel | ChangeEffort


class WireItem(Value, frozen=True, kw_only=True):
    """One item of a batch as JSON has it: an object with exactly one of these fields."""

    mode: str | UnsetType = UNSET
    model: str | Model | UnsetType = UNSET
    effort: str | UnsetType = UNSET

    def __post_init__(self) -> None:
        if (self.mode is UNSET) + (self.model is UNSET) + (self.effort is UNSET) != 2:
            raise ValueError("Expected exactly one of `mode`, `model` and `effort`")

    @property
    def item(self) -> ChangeItem:
        if self.mode is not UNSET:
            return ChangeMode(self.mode)
        if self.model is not UNSET:
            return ChangeModel(self.model)
        assert self.effort is not UNSET
        return ChangeEffort(self.effort)


class Command(Value, frozen=True, kw_only=True):
    verb: ClassVar[str]
    about: ClassVar[str] = "loop"  # or the definition, catalog or override that it names
    size_limit: ClassVar[int] = limits.REQUEST

    command_id: Id | None = None
    reason: str | None = None
    if_version: Count | None = None
    if_preview: PreviewText | None = None  # the `preview` of a dry run, which it must hold to
    deadline: Instant | None = None
    dry_run: bool = False
    force: bool = False  # go on past a safety refusal, such as `override_lost`
    propose: bool = False  # store it with its dry run, for somebody else to approve
    emergency: bool = False  # apply it without the approval that it needs

    def __post_init__(self) -> None:
        limits.check_text("command_id", self.command_id, limits.WORD)
        limits.check_prose("reason", self.reason, limits.REASON)
        if self.emergency and self.propose:
            raise ChangeError("bad_request", "give propose or emergency, not both", field="propose")
        if self.emergency and not (self.reason or "").strip():
            raise ChangeError("bad_request", "an emergency needs a reason", field="reason")
        self._check()

    @property
    def takes_effect(self) -> bool:
        return not (self.dry_run or self.propose)

    def _check(self) -> None:
        pass


_options_of = attrgetter(*Command.__struct_fields__)
_NO_OPTIONS = _options_of(Command())


class Define(Command, frozen=True, kw_only=True):
    """Make a definition's next revision, unless it is the same as the latest."""

    verb = "define"
    about = "definition"
    size_limit = limits.DOCUMENT

    definition: Definition
    # With any of these, the service moves running loops to the new revision.
    percent: Percent | None = None
    selector: str | None = None
    redefine: bool = False  # every loop, even one that was given its revision explicitly
    again: bool = False  # ship it although a rollback took it back

    def _check(self) -> None:
        _check_share(self.percent, self.selector, self.redefine)


class SetRollout(Command, frozen=True, kw_only=True):
    """Move a definition's loops, or a share of them, to a revision; by default its rollout's."""

    verb = "rollout"
    about = "definition"

    revision: Positive | None = None
    percent: Percent | None = None
    selector: str | None = None
    redefine: bool = False
    again: bool = False  # ship it although a rollback took it back
    back: bool = False  # end the canary, and send its loops back

    def _check(self) -> None:
        _check_share(self.percent, self.selector, self.redefine)
        has_share = (self.revision, self.percent, self.selector) != (None, None, None)
        if self.back and (has_share or self.redefine or self.again):
            message = "back ends the canary, so it takes no revision, share, redefine or again"
            raise ChangeError("bad_request", message, field="back")


def _check_share(percent: float | None, selector: str | None, redefine: bool) -> None:
    limits.check_finite("percent", percent)
    requirements(selector)
    if redefine and (percent not in (None, 100) or selector is not None):
        message = "redefine moves every loop, so it takes no percent and no selector"
        raise ChangeError("bad_request", message, field="redefine")


class PublishCatalog(Command, frozen=True, kw_only=True):
    """Make a catalog's next revision, unless it is the same as the latest."""

    verb = "catalog"
    about = "catalog"
    size_limit = limits.DOCUMENT

    entries: Sequence[CatalogEntry]


class Start(Command, frozen=True, kw_only=True):
    """Start a loop. One that already runs on this definition is left as it is."""

    verb = "start"

    definition: str
    revision: Count | None = None
    labels: Mapping[str, str] = EMPTY
    mode: str | None = None
    runtime: RuntimeChoice | None = None
    keyed: bool = False  # it is one of many, as for a conversation, so it rests when it is idle

    def _check(self) -> None:
        check_name(self.definition, "definition")
        if self.runtime:
            check_name(self.runtime.catalog, "runtime.catalog")
        limits.check_labels(self.labels)
        freeze(self)


class Restart(Start, frozen=True, kw_only=True):
    """Begin a stopped loop afresh. Its history goes on."""

    verb = "restart"


class SetMode(Command, frozen=True, kw_only=True):
    """Put a loop into a mode, with that mode's model and effort."""

    verb = "set_mode"

    mode: str
    handover: bool = False


class Change(Command, frozen=True, kw_only=True):
    """Change a loop's mode, model and effort: all of the batch, or none of it."""

    verb = "change"

    changes: Sequence[WireItem]
    handover: bool = False

    def _check(self) -> None:
        limits.check_size("changes", len(self.changes), limits.BATCH, "items")


class Redefine(Command, frozen=True, kw_only=True):
    """Move a loop to another revision of its definition, and to its catalog's latest."""

    verb = "redefine"

    revision: Count | None = None  # by default, the one that a new loop would get
    labels: Mapping[str, str] | None = None
    catalog_only: bool = False  # its definition's revision stays

    def _check(self) -> None:
        limits.check_labels(self.labels)


class Label(Command, frozen=True, kw_only=True):
    """Set some of a loop's labels, and remove those that are null. The others stay."""

    verb = "label"

    labels: Mapping[str, str | None]

    def _check(self) -> None:
        limits.check_labels({key: value or "" for key, value in self.labels.items()})


class Stop(Command, frozen=True, kw_only=True):
    """Refuse new turns, and stop the loop once none is open."""

    verb = "stop"


class Interrupt(Command, frozen=True, kw_only=True):
    """Cancel a loop's open turns; with `outdated`, only those on another setting than its own."""

    verb = "interrupt"

    outdated: bool = False


class Stale(Value, frozen=True, kw_only=True):
    """A turn that began while loopsteer could not be reached."""

    version: Count
    started_at: Instant
    # With version 0, for a loop that began offline: what the turn ran on.
    definition: Revision | None = None
    mode: str = ""
    diverted_by: Diversion | None = None  # as its Handle had it

    def __post_init__(self) -> None:
        if (self.version == 0) != (self.definition is not None):
            raise ValueError("Expected a version of at least 1, or else a definition")
        in_utc(self, "started_at")


class TurnCommand(Command, frozen=True, kw_only=True):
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
    # From a client that checks each request itself, and so is not refused here: the spend limits
    # that it finds reached.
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

    requests: Sequence[Requests] = ()
    turns: Sequence[TurnSpend] = ()  # only these make a record

    def _check(self) -> None:
        limits.check_size("requests", len(self.requests), limits.REPORT, "items")
        limits.check_size("turns", len(self.turns), limits.REPORT, "items")


class SetOverride(Command, frozen=True, kw_only=True):
    """Lay a mode, model or effort over many loops, or replace the terms of an active override.

    With nothing but a percent or an expiry, it changes only those.
    """

    verb = "override"
    about = "override"

    select: Select = Select()
    set: Parts = Parts()
    when_model: str | tuple[str, ...] | None = None
    when_provider: str | tuple[str, ...] | None = None
    when_base_url: str | None = None
    expires_at: Instant | None = None
    expires_in: Duration | None = None
    interrupt: bool = False
    handover: bool = False

    def _check(self) -> None:
        in_utc(self, "expires_at")
        if self.expires_at is not None and self.expires_in is not None:
            message = "give expires_at or expires_in, not both"
            raise ChangeError("bad_request", message, field="expires_in")
        limits.check_finite("expires_in", self.expires_in)
        _check_select(self.select)


class Revert(Command, frozen=True, kw_only=True):
    """Take an override off every loop."""

    verb = "revert"
    about = "override"


class KeepFailover(Command, frozen=True, kw_only=True):
    """Keep a failover's loops on the fallback, and try no return for `expires_in` seconds."""

    verb = "keep_failover"
    about = "override"

    expires_in: Duration = KEPT_FOR

    def _check(self) -> None:
        limits.check_finite("expires_in", self.expires_in)


class EndFailover(Command, frozen=True, kw_only=True):
    """Send a failover's loops back, and do not set it again for `expires_in` seconds."""

    verb = "end_failover"
    about = "override"

    expires_in: Duration = BARRED_FOR

    def _check(self) -> None:
        limits.check_finite("expires_in", self.expires_in)


class SetTeams(Command, frozen=True, kw_only=True):
    """Declare some teams, and remove those that are null. The others stay. Its name is `all`."""

    verb = "set_teams"
    about = "team"
    size_limit = limits.DOCUMENT

    teams: Mapping[str, Team | None]


class Approve(Command, frozen=True, kw_only=True):
    """Apply somebody else's proposal, in both names."""

    verb = "approve"
    about = "proposal"


class Reject(Command, frozen=True, kw_only=True):
    """Close a proposal without applying it."""

    verb = "reject"
    about = "proposal"


class SignOn(Command, frozen=True, kw_only=True):
    """Tell of the groups in an actor's token. Only `loopsteer auth` may."""

    verb = "sign_on"
    about = "actor"

    actor: str
    groups: tuple[str, ...]
    issued_at: Instant
    expires_at: Instant

    def _check(self) -> None:
        check_actor(self.actor)
        in_utc(self, "issued_at")
        in_utc(self, "expires_at")


class SetSpendLimit(Command, frozen=True, kw_only=True):
    """Set a spend limit's terms. With no `select`, change only its dollars, perhaps for a time."""

    verb = "spend_limit"
    about = "spend_limit"

    select: Select | None = None
    dollars: Dollars
    per: Period | None = None
    zone: str | None = None
    each_loop: bool = False
    warn_at: Fraction = WARN_AT
    then_model: Id | None = None
    expires_in: Duration | None = None

    def _check(self) -> None:
        for field in ("dollars", "warn_at", "expires_in"):
            limits.check_finite(field, getattr(self, field))
        for field in ("zone", "then_model"):
            limits.check_text(field, getattr(self, field), limits.WORD)
        if self.select is None:
            if (
                self.per
                or self.zone
                or self.each_loop
                or self.then_model
                or self.warn_at != WARN_AT
            ):
                message = "say which loops it covers, or else give only its dollars"
                raise ChangeError("bad_request", message, field="select")
            return
        _check_select(self.select)
        if self.expires_in is not None:
            message = "only dollars can change for a time, so give nothing else with expires_in"
            raise ChangeError("bad_request", message, field="expires_in")


class RemoveSpendLimit(Command, frozen=True, kw_only=True):
    """Take a spend limit away."""

    verb = "remove_spend_limit"
    about = "spend_limit"


class SpendGrant(Command, frozen=True, kw_only=True):
    """Ask for parts of spend limits, or give them back. Report all spend first."""

    verb = "spend_grant"

    lease_id: str
    serial: Count  # higher than that of the lease's last
    asks: Sequence[Ask]

    def _check(self) -> None:
        check_name(self.lease_id, "lease_id")
        limits.check_size("asks", len(self.asks), limits.REPORT, "items")


def _check_select(select: Select) -> None:
    limits.check_finite("select.percent", select.percent)
    limits.check_labels(select.labels)
    requirements(select.selector)
    if select.definition is not None:
        check_name(select.definition, "select.definition")


COMMANDS: dict[str, type[Command]] = {
    command.verb: command
    for command in (
        *(Define, PublishCatalog, Start, Restart, SetMode, Change, Redefine, Stop, Interrupt),
        *(SetTeams, Approve, Reject, SignOn),
        *(TurnStart, TurnRenew, TurnEnd, Report, SetOverride, Revert, SetRollout, Label),
        *(Score, KeepFailover, EndFailover),
        *(SetSpendLimit, RemoveSpendLimit, SpendGrant),
    )
}
