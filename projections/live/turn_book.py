"""The turns that have not ended, across the fleet, and the leases that hold them open.

A lease does not lapse by the clock alone. The service records that it has, so that every replica
agrees, and so that it can leave out the time in which it was down.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from itertools import chain
from operator import attrgetter
from typing import Any

from msgspec import msgpack

from ...domain.lease import NEVER, Lease, LeaseKey, TurnKey
from ...domain.spend import increases, newer, totals_of
from ...domain.turn import Turn
from ...events import limits
from ...events.lease import LeaseEnded, LeaseEvent, LeaseRenewed, LeaseSpent
from ...events.record import Record, decode_record, encode
from ...events.spend import Spend, TurnSpent
from ...events.turn import TurnEnded, TurnEvent, TurnRenewed, TurnStarted
from .turn_index import TurnIndex

UNHEARD_FOR = timedelta(seconds=limits.LEASE)  # a lapsed turn may still run, so answers name it

# A lease and a turn in a snapshot. Each begins with its records, as they are stored.
_SavedLease: Any = tuple[
    bytes, tuple[str | None, str | TurnKey], str | None, datetime, float, datetime, bool
]
_SavedTurn: Any = tuple[bytes, bytes | None, int, bool, bool, Spend | None]
_lease_state = attrgetter("id", "complete_at", "seconds", "expires_at", "held")


class TurnBook:
    def __init__(self) -> None:
        self.changed: set[str] = set()  # loops whose turns changed since `Shelver` last looked
        self.index = TurnIndex()
        self.on_spend: list[Callable[[Turn, Spend], None]] = []  # each hears of each increase once
        self.clients: dict[LeaseKey, Lease] = {}
        self._own: dict[LeaseKey, Lease] = {}  # the leases of single turns
        self._turns: dict[str, dict[str, Turn]] = {}  # by loop and id
        self._lapsed_at: dict[TurnKey, datetime] = {}  # oldest first

    def __len__(self) -> int:
        return sum(len(lease.open) for lease in self.leases())

    def leases(self) -> Iterator[Lease]:
        return chain(self.clients.values(), self._own.values())

    def find(self, loop: str, name: str) -> Turn | None:
        """The turn, if it is open, or lapsed within the last hour and has not ended."""
        return turns.get(name) if (turns := self._turns.get(loop)) else None

    def unended(self, loop: str) -> list[Turn]:
        return [*turns.values()] if (turns := self._turns.get(loop)) else []

    def between_turns(self, loops: set[str]) -> set[str]:
        return loops.difference(self._turns)

    def open(self, loop: str) -> list[Turn]:
        return [turn for turn in self.unended(loop) if not turn.lapsed]

    def pins(self, loop: str, version: int) -> bool:
        return any(turn.latest.version == version for turn in self.unended(loop))

    def expiry(self, turn: Turn) -> datetime:
        leases, key = self._leases_of(turn)
        return leases[key].expires_at if turn.is_open and key in leases else turn.latest.expires_at

    def awaited(self, now: datetime, up_since: datetime) -> int:
        return sum(lease.is_awaited(now, up_since) for lease in self.clients.values())

    def add(self, position: int, record: Record[TurnEvent]) -> Turn | None:
        """The turn after the record; None if that changed nothing."""
        loop, name = key = record.subject, record.data.turn
        before = self.find(loop, name)
        if before is None and self.index.has_ended(loop, name):
            return None
        if (turn := fold_turn(before, position, record)) is before:
            return None
        self.index.add(loop, name, position, turn.ended, record.time.timestamp())
        if before:
            self._remove(key, before)
        if not turn.ended:
            self._put(key, turn)
        self.changed.add(loop)
        if isinstance(record.data, TurnEnded) and turn.spent:
            self._count(turn, before and before.spent, totals_of(record.data))
        return turn

    def add_lease(self, record: Record[LeaseEvent]) -> None:
        key, event = (record.actor, record.subject), record.data
        lease = self.clients.get(key)
        if isinstance(event, LeaseSpent):
            for spent in event.turns:
                self._add_spend(spent)
        elif isinstance(event, LeaseRenewed):
            lease = self.clients.setdefault(key, Lease(record.subject, record, NEVER))
            lease.extend(record, event.lease)
            lease.complete_at = max(lease.complete_at, event.complete_at or NEVER)
        elif (
            isinstance(event, LeaseEnded) and lease and event.lapsed_at in (None, lease.expires_at)
        ):
            for loop, name in lease.open:
                self._turns[loop][name] = self._turns[loop][name].abandoned()
                self._lapsed_at[loop, name] = record.time
                self.changed.add(loop)
            lease.lapsed |= lease.open
            lease.open, lease.held = set(), False
            if not lease.lapsed:
                del self.clients[key]

    def forget(self, now: datetime) -> None:
        """Drops the turns that have had no record for an hour."""
        oldest = now - UNHEARD_FOR
        silent = [key for own in self._own.values() if own.expires_at < oldest for key in own.open]
        for key, lapsed_at in self._lapsed_at.items():
            if lapsed_at >= oldest:
                break
            silent.append(key)
        for loop, name in silent:
            self._remove((loop, name), self._turns[loop][name])
            self.changed.add(loop)

    def save(self) -> Iterator[bytes]:
        """The book as it is now, less its index. Each item is encoded only when it is taken."""
        keyed = chain(self.clients.items(), self._own.items())
        leases = [(lease.last, key, _lease_state(lease)) for key, lease in keyed]
        turns = [turn for of_loop in self._turns.values() for turn in of_loop.values()]
        return chain(
            [msgpack.encode((len(leases), self._lapsed_at))],
            (msgpack.encode((encode(last), key, *state)) for last, key, state in leases),
            (
                msgpack.encode((encode(first), None if last is first else encode(last), at, *rest))
                for at, first, last, *rest in turns
            ),
        )

    def load(self, saved: list[bytes]) -> None:
        leases, self._lapsed_at = msgpack.decode(saved[0], type=tuple[int, dict[TurnKey, datetime]])
        for item in saved[1 : leases + 1]:
            record, key, id, *state = msgpack.decode(item, type=_SavedLease)
            (self.clients if id else self._own)[key] = Lease(id, decode_record(record), *state)
        for item in saved[leases + 1 :]:
            start, last, position, *rest = msgpack.decode(item, type=_SavedTurn)
            first = decode_record(start)
            turn = Turn(position, first, decode_record(last) if last else first, *rest)
            self._hold((first.subject, turn.latest.turn), turn)

    def _add_spend(self, spent: TurnSpent) -> None:
        if (turn := self.find(spent.loop, spent.turn)) and (new := newer(turn.spent, spent.spend)):
            self._turns[spent.loop][spent.turn] = turn._replace(spent=new[-1])
            self._count(turn, turn.spent, new)

    def _count(self, turn: Turn, counted: Spend | None, totals: Iterable[Spend]) -> None:
        for increase in increases(counted, totals):
            for listener in self.on_spend:
                listener(turn, increase)

    def _leases_of(self, turn: Turn) -> tuple[dict[LeaseKey, Lease], LeaseKey]:
        if (id := turn.latest.lease_id) is None:
            return self._own, (None, (turn.last.subject, turn.latest.turn))
        return self.clients, (turn.first.actor, id)

    def _put(self, key: TurnKey, turn: Turn) -> None:
        record, event, (leases, lease_key) = turn.last, turn.latest, self._leases_of(turn)
        if (lease := leases.get(lease_key)) is None:
            # A client that first turns up with a stale turn may have more to tell.
            lease = leases[lease_key] = Lease(
                event.lease_id, record, NEVER if event.stale else record.time
            )
        if turn.lapsed:
            self._lapsed_at[key] = record.time
        elif isinstance(event, TurnStarted) or not lease.held:
            lease.extend(record, min(event.lease, lease.seconds) if lease.open else event.lease)
        self._hold(key, turn)

    def _hold(self, key: TurnKey, turn: Turn) -> None:
        leases, lease_key = self._leases_of(turn)
        (leases[lease_key].lapsed if turn.lapsed else leases[lease_key].open).add(key)
        self._turns.setdefault(key[0], {})[key[1]] = turn

    def _remove(self, key: TurnKey, turn: Turn) -> None:
        (loop, name), (leases, lease_key) = key, self._leases_of(turn)
        lease = leases[lease_key]
        (lease.lapsed if turn.lapsed else lease.open).remove(key)
        if leases is self._own or not (lease.held or lease.lapsed):
            del leases[lease_key]
        self._lapsed_at.pop(key, None)
        del self._turns[loop][name]
        if not self._turns[loop]:
            del self._turns[loop]


def _corrects(start: TurnStarted, latest: TurnEvent) -> bool:
    """Whether a start replaces an earlier one. A failover does that without a new version."""
    is_first = isinstance(latest, TurnStarted) and not latest.repinned
    return start.version > latest.version or (start.repinned and is_first)


def fold_turn(turn: Turn | None, position: int, record: Record[TurnEvent]) -> Turn:
    """The turn after a record. Appends have no compare-and-swap, so a repeat changes nothing."""
    event = record.data
    lapsed = isinstance(event, TurnRenewed) and event.lapsed
    if turn is None:
        return Turn(position, record, record, lapsed, spent=_spent(None, event))
    repeated_start = isinstance(event, TurnStarted) and not _corrects(event, turn.latest)
    overtaken_lapse = lapsed and event.expires_at != turn.latest.expires_at
    if repeated_start or overtaken_lapse or turn.ended:
        return turn
    revived = turn.revived or (turn.lapsed and not lapsed)
    return Turn(turn.position, turn.first, record, lapsed, revived, _spent(turn.spent, event))


def _spent(before: Spend | None, event: TurnEvent) -> Spend | None:
    if isinstance(event, TurnEnded):
        return totals[-1] if (totals := totals_of(event)) else before
    restated = (
        newer(before, [event.spent]) if isinstance(event, TurnRenewed) and event.spent else ()
    )
    return restated[0] if restated else before
