"""A turn, and the event that each command on it leads to."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from msgspec.structs import replace

from ..events.commands import OneEnd, TurnStart
from ..events.errors import ChangeError, quoted
from ..events.loop import Handle, require_running
from ..events.model import Model
from ..events.record import Record
from ..events.spend import RequestUsage, Spend
from ..events.turn import (
    OfflineSetting,
    TurnEnded,
    TurnEvent,
    TurnOutcome,
    TurnRenewed,
    TurnReport,
    TurnStarted,
    TurnState,
)
from ..events.value import fields_of, recast
from .prices import charge_for
from .spend import as_usage, is_credible, newer, plus, priced, rest_of, thinned


class Turn(NamedTuple):
    position: int  # of its first record
    first: Record[TurnEvent]
    last: Record[TurnEvent]
    lapsed: bool = False
    revived: bool = False  # after a lapse, so adoption may have ignored it
    spent: Spend | None = None  # its latest running total

    @property
    def latest(self) -> TurnEvent:
        return self.last.data

    @property
    def client(self) -> str:
        return client_of(self.first.actor, self.latest.lease_id)

    @property
    def host(self) -> str:
        """The turn's host. A client that names none counts as a host of its own."""
        return self.latest.host or self.client

    @property
    def ended(self) -> bool:
        return isinstance(self.latest, TurnEnded)

    @property
    def is_open(self) -> bool:
        return not (self.lapsed or self.ended)

    @property
    def withdrawn(self) -> bool:
        return isinstance(self.latest, TurnEnded) and self.latest.outcome == "withdrawn"

    @property
    def never_ran(self) -> bool:
        """Whether the service never granted a start. An agent's own `withdrawn` is not enough."""
        return self.withdrawn and self.first.commandhash == self.last.commandhash

    def abandoned(self) -> "Turn":
        return self if self.ended else self._replace(lapsed=True)

    def report(self, expires_at: datetime) -> TurnReport:
        fields = self._state(outcome="abandoned" if self.lapsed else None)
        if isinstance(ended := self.latest, TurnEnded):
            fields = fields_of(ended, TurnOutcome)
            fields.update(outcome=ended.outcome, ended_at=ended.ended_at)
        elif self.spent:
            fields.update(cost=self.spent.known_cost, usage=as_usage(self.spent))
        if self.spent:
            fields.update(estimated=self.spent.estimated, unpriced=self.spent.unpriced)
        fields.update(stale=self.latest.stale or self.revived, expires_at=expires_at)
        return TurnReport(**fields, actor=self.first.actor)

    def require_actor(self, actor: str) -> None:
        if actor != self.first.actor:
            message = f"turn {quoted(self.latest.turn)} and its lease belong to {self.first.actor}"
            raise ChangeError("forbidden", message, field="turn")

    def require_same_start(self, command: TurnStart, resent: bool) -> None:
        """Refuses a start under this turn's id, unless it is a repeat of this turn's start."""
        if self.withdrawn or not (resent or command.stale or self.is_open):
            raise id_used(command.turn)

    def renewed(self, now: datetime, **changes: Any) -> TurnRenewed:
        until = now + timedelta(seconds=self.latest.lease)
        return TurnRenewed(**self._state(expires_at=until, **changes), spent=self.spent)

    def lapse(self) -> TurnRenewed:
        return TurnRenewed(**fields_of(self.latest, TurnState), lapsed=True, spent=self.spent)

    def new_totals(
        self,
        totals: Iterable[Spend],
        requests: Iterable[RequestUsage],
        model: Model | None,
        now: datetime,
    ) -> tuple[Spend, ...]:
        """The totals that go beyond what is recorded, from an agent's totals or its requests."""
        told = *filter(is_credible, totals), *priced(self.spent, requests, model, now)
        found = newer(self.spent, told)
        return tuple(self._in_time(total, now) for total in thinned(found))

    def end(
        self,
        command: OneEnd,
        now: datetime,
        model: Model | None = None,
        pinned: Handle | None = None,
    ) -> TurnEnded:
        """The event that ends the turn. It ran on `model`, and `pinned` has its loop's own."""
        own = pinned.model if pinned else None
        spend = self._last_totals(command, model, now)
        renewed = isinstance(self.latest, TurnRenewed) and not self.latest.lapsed
        ran = renewed or spend or command.failure
        no_request = command.no_request and not spend
        return recast(
            command,
            TurnEnded,
            **self._state(),
            outcome="failed" if ran and command.outcome == "withdrawn" else command.outcome,
            ended_at=command.ended_at or now,
            model=model.name if model and not no_request else None,
            usage=command.usage or (as_usage(spend[-1]) if spend and not command.spend else None),
            cost=spend[-1].known_cost if spend else None,
            spend=spend,
            reported=command.reported or no_request,  # so it does not count for a model's health
            no_request=no_request,
            definition=pinned.definition if pinned else None,
            in_place_of=own.name if own and model and own.served_at != model.served_at else None,
        )

    def _last_totals(
        self, command: OneEnd, model: Model | None, now: datetime
    ) -> tuple[Spend, ...]:
        """The totals for a turn's end. An agent may report only what the whole turn used."""
        usage, served, counted = command.usage, command.served_model, self.spent
        if command.spend or command.requests:
            if totals := self.new_totals(command.spend, command.requests, model, now):
                return totals
        elif counted and (rest := rest_of(usage, counted)):
            return (plus(counted, charge_for(model, rest, now, served, estimated=True)),)
        elif not counted and (usage or served):
            return (charge_for(model, usage, min(self.latest.started_at, now), served),)
        return (counted,) if counted else ()

    def _in_time(self, total: Spend, now: datetime) -> Spend:
        """Clamps a total's time to its turn, since an agent's clock may be wrong.

        A time in the future would end the window of every spend limit over the loop.
        """
        at = min(max(total.at, self.latest.started_at), now)
        return total if at is total.at else replace(total, at=at)

    def _state(self, **changes: Any) -> dict[str, Any]:
        state = fields_of(self.latest, TurnState)
        state["stale"] |= self.lapsed or self.revived
        return state | changes


def client_of(actor: str, lease_id: str | None) -> str:
    return f"{actor}/{lease_id or ''}"


def id_used(turn: str) -> ChangeError:
    message = f"turn {quoted(turn)} is over; give each turn a new id"
    return ChangeError("turn_ended", message, field="turn")


def start(command: TurnStart, handle: Handle, record_hash: str, now: datetime) -> TurnStarted:
    require_running(handle.id, handle.status)
    runs_on = handle.on_fallback(command.fallback)
    setting = None if handle.version else recast(runs_on, OfflineSetting)
    return recast(
        command,
        TurnStarted,
        version=handle.version,
        record_hash=record_hash,
        started_at=command.stale.started_at if command.stale else now,
        expires_at=now + timedelta(seconds=command.lease),
        stale=command.stale is not None,
        setting=setting,
        **_model_of(command.fallback, handle),
    )


def in_run_of(started: TurnStarted, before: Turn | None) -> TurnStarted:
    """Adds the id of the run's first turn, which `continues` no longer gives from the third."""
    is_third = before and before.latest.continues
    return replace(started, run=before.latest.run_id) if before and is_third else started


def pin_again(started: TurnStarted, asked: str | None, handle: Handle, digest: str) -> TurnStarted:
    """Pins a start to the change that overtook it. Raises if a start would now be refused.

    `asked` is the fallback that the start named.
    """
    require_running(handle.id, handle.status)
    handle.on_fallback(asked)
    model = _model_of(asked, handle)
    return replace(started, version=handle.version, record_hash=digest, repinned=True, **model)


def _model_of(asked: str | None, handle: Handle) -> dict[str, Any]:
    """The fields of a turn that say which model it takes in place of its loop's, and who chose."""
    by = handle.diverted_by
    if by and asked in (None, by.model):
        return {"fallback": by.model, "diverted_by": by}
    return {"fallback": asked, "diverted_by": None}


def withdraw(started: TurnStarted, now: datetime) -> TurnEnded:
    return recast(started, TurnEnded, outcome="withdrawn", ended_at=now)


def forestall(turn: str, version: int, record_hash: str, now: datetime) -> TurnEnded:
    """Withdraws a turn whose start has not arrived, so that a late start opens nothing."""
    times: dict[str, Any] = dict.fromkeys(("started_at", "expires_at", "ended_at"), now)
    return TurnEnded(
        turn=turn,
        version=version,
        record_hash=record_hash,
        lease=0.0,
        stale=False,
        outcome="withdrawn",
        **times,
    )
