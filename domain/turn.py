"""A turn: the fold of its records, and what each command on it makes happen."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from ..events.commands import TurnEnd, TurnStart
from ..events.errors import ChangeError, quoted
from ..events.loop import Handle, require_running
from ..events.record import Record
from ..events.turn import TurnEnded, TurnEvent, TurnRenewed, TurnReport, TurnStarted, TurnState
from ..events.value import fields_of


class Turn(NamedTuple):
    position: int  # of its first record
    first: Record[TurnEvent]
    last: Record[TurnEvent]

    @property
    def latest(self) -> TurnEvent:
        return self.last.data

    @property
    def ended(self) -> bool:
        return isinstance(self.latest, TurnEnded)

    @property
    def withdrawn(self) -> bool:
        return isinstance(self.latest, TurnEnded) and self.latest.outcome == "withdrawn"

    @property
    def never_ran(self) -> bool:
        """Whether we know so ourselves: no start was granted. An agent's word is not enough."""
        return self.withdrawn and self.first.commandhash == self.last.commandhash

    def is_open(self, now: datetime) -> bool:
        return not self.ended and now < self.latest.expires_at

    def report(self, now: datetime) -> TurnReport:
        latest = self.latest
        outcome: dict[str, Any] = {"outcome": None if self.is_open(now) else "abandoned"}
        return TurnReport(
            **outcome | fields_of(latest, TurnEnded if self.ended else TurnState),
            actor=self.first.actor,
        )

    def require_same_start(self, command: TurnStart, resent: bool, now: datetime) -> None:
        """An id names one turn, so a start under a used one can only be that turn's again."""
        if self.withdrawn or not (resent or command.stale or self.is_open(now)):
            message = f"turn {quoted(command.turn)} is over; give each turn a new id"
            raise ChangeError("turn_ended", message, field="turn")

    def renewed(self, now: datetime) -> TurnRenewed:
        """One that has lapsed meanwhile is stale, since adoption may have been reported."""
        latest, stale = self.latest, self.latest.stale or not self.is_open(now)
        return TurnRenewed(
            **_state(latest, expires_at=now + timedelta(seconds=latest.lease), stale=stale)
        )

    def end(self, command: TurnEnd, now: datetime) -> TurnEnded:
        ran = isinstance(self.latest, TurnRenewed) or command.served_model or command.usage
        return TurnEnded(
            **_state(self.latest, stale=self.latest.stale or not self.is_open(now)),
            outcome="failed" if ran and command.outcome == "withdrawn" else command.outcome,
            ended_at=command.ended_at or now,
            served_model=command.served_model,
            sent_effort=command.sent_effort,
            usage=command.usage,
        )


def start(command: TurnStart, handle: Handle, record_hash: str, now: datetime) -> TurnStarted:
    require_running(handle.id, handle.status)
    return TurnStarted(
        turn=command.turn,
        version=handle.version,
        record_hash=record_hash,
        lease=command.lease,
        started_at=command.stale.started_at if command.stale else now,
        expires_at=now + timedelta(seconds=command.lease),
        stale=command.stale is not None,
        trace_id=command.trace_id,
    )


def pin_again(
    started: TurnStarted, handle: Handle, record_hash: str, now: datetime
) -> TurnStarted | TurnEnded:
    """For a start that a change overtook. If the loop no longer runs, the start is withdrawn."""
    if handle.status != "running":
        return TurnEnded(**_state(started), outcome="withdrawn", ended_at=now)
    return TurnStarted(
        **_state(started, version=handle.version, record_hash=record_hash), repinned=True
    )


def forestall(turn: str, version: int, record_hash: str, now: datetime) -> TurnEnded:
    """Ends a turn whose start has not arrived, so that the start opens nothing if it does."""
    times: dict[str, Any] = dict.fromkeys(("started_at", "expires_at", "ended_at"), now)
    return TurnEnded(
        turn=turn,
        version=version,
        record_hash=record_hash,
        lease=0,
        stale=False,
        outcome="withdrawn",
        **times,
    )


def _state(event: TurnState, **changes: Any) -> dict[str, Any]:
    return fields_of(event, TurnState) | changes


def fold_turn(turn: Turn | None, position: int, record: Record[TurnEvent]) -> Turn:
    """Turn records are appended with no compare-and-swap, so a repeat must change nothing."""
    event = record.data
    if turn is None:
        return Turn(position, record, record)
    repeated_start = isinstance(event, TurnStarted) and event.version <= turn.latest.version
    if repeated_start or turn.ended:
        return turn
    return Turn(turn.position, turn.first, record)
