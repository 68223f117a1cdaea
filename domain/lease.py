"""A lease: the time for which its turns count as open. It is a client's, or one turn's own."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from ..events.commands import TurnRenew
from ..events.lease import LeaseEnded, LeaseEvent, LeaseRenewed
from ..events.record import Record

TurnKey = tuple[str, str]  # a loop, and a turn's id
LeaseKey = tuple[str, str] | tuple[None, TurnKey]  # an actor and a lease id; or one turn

NEVER = datetime.min.replace(tzinfo=UTC)


@dataclass(slots=True)
class Lease:
    id: str | None  # None for one turn's own
    last: Record[Any]  # the record that last extended the lease
    complete_at: datetime  # every turn that its client had begun by then is recorded
    seconds: float = 0
    expires_at: datetime = NEVER
    held: bool = False
    open: set[TurnKey] = field(default_factory=set)
    lapsed: set[TurnKey] = field(default_factory=set)

    def extend(self, record: Record[Any], seconds: float) -> None:
        self.last, self.seconds, self.held = record, seconds, True
        self.expires_at = record.time + timedelta(seconds=seconds)

    def is_over(self, now: datetime, up_since: datetime) -> bool:
        return self.held and self.expires_at <= now and has_passed(self.seconds, up_since, now)

    def is_awaited(self, now: datetime, up_since: datetime) -> bool:
        """Whether the client may still have stale turns from an outage to report."""
        unheard = self.held and self.complete_at < up_since
        return unheard and not has_passed(self.seconds, up_since, now)


def has_passed(seconds: float, since: datetime, now: datetime) -> bool:
    """Whether that many seconds have passed since a time, such as an outage's end."""
    return (now - since).total_seconds() >= seconds


def renew(command: TurnRenew, now: datetime) -> LeaseEvent:
    if command.release:
        return LeaseEnded()
    return LeaseRenewed(
        lease=command.lease,
        expires_at=now + timedelta(seconds=command.lease),
        complete_at=command.complete_at and min(command.complete_at, now),
    )
