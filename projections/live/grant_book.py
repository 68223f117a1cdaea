"""What each client has been granted of each spend limit, and whether it has gone silent since."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec import msgpack

from ...events.commands import DEFAULT_LEASE
from ...events.lease import LeaseEnded
from ...events.record import Record
from ...events.spend_limit import Account, LeaseGranted

Client = tuple[str, str]  # an actor, and a lease's id

_FIRST_RENEWAL = timedelta(seconds=DEFAULT_LEASE)  # a client with no turn has no lease before it
_SUMMED_FOR = timedelta(seconds=1)


@dataclass(slots=True)
class Granted:
    """The sum of one account's grants."""

    since: datetime
    at: datetime
    held: float = 0  # by clients that are alive
    lapsed: float = 0
    clients: set[Client] = field(default_factory=set)  # alive, and asking for the account


class _Holder(msgspec.Struct, array_like=True):
    serial: int
    at: datetime  # of its last grant, or of its lease's end
    ended: bool = False


_Grants = dict[Account, dict[Client, float]]


class GrantBook:
    def __init__(self, is_held: Callable[[Client], bool]) -> None:
        """`is_held` says whether a client's lease is in force."""
        self._is_held = is_held
        self._grants: _Grants = {}
        self._holders: dict[Client, _Holder] = {}
        self._sums: dict[Account, Granted] = {}  # a cache, since every turn's start asks for one

    def add(self, record: Record[Any]) -> None:
        """Takes in a record of a lease."""
        client, event = (record.actor, record.subject), record.data
        holder = self._holders.get(client)
        if isinstance(event, LeaseEnded) and holder:
            holder.at, holder.ended = max(holder.at, record.time), True
            self._sums.clear()
        elif isinstance(event, LeaseGranted) and not (holder and holder.serial > event.serial):
            self._holders[client] = _Holder(event.serial, record.time)
            for grant in event.grants:
                self._set((grant.limit, grant.loop), client, grant.dollars)

    def of(self, account: Account, client: Client | None) -> float | None:
        return self._grants.get(account, {}).get(client) if client else None

    def granted(self, account: Account, since: datetime, now: datetime) -> Granted:
        """A grant that lapsed before `since`, the start of the window, is left out."""
        known = self._sums.get(account)
        if known and known.since == since and now - known.at < _SUMMED_FOR:
            return known
        total = Granted(since, now)
        for client, dollars in self._grants.get(account, {}).items():
            if self._is_alive(client, now):
                total.held += dollars
                total.clients.add(client)
            elif self._holders[client].at >= since:
                total.lapsed += dollars
        if not account[1]:
            self._sums[account] = total
        return total

    def forget(self, start_of: Callable[[str], datetime], now: datetime) -> None:
        """Drops what no longer counts. `start_of` gives the start of a limit's window."""
        gone = {client for client in self._holders if not self._is_alive(client, now)}
        unused = gone.copy()
        for account, grants in [*self._grants.items()] if gone else ():
            for client in gone.intersection(grants):
                if grants[client] and self._holders[client].at >= start_of(account[0]):
                    unused.discard(client)
                else:
                    self._drop(account, client)
        for client in unused:
            del self._holders[client]

    def save(self) -> bytes:
        return msgpack.encode((self._grants, self._holders))

    def load(self, saved: bytes) -> None:
        shape = tuple[_Grants, dict[Client, _Holder]]
        self._grants, self._holders = msgpack.decode(saved, type=shape)

    def _is_alive(self, client: Client, now: datetime) -> bool:
        holder = self._holders[client]
        return self._is_held(client) or not (holder.ended or now - holder.at > _FIRST_RENEWAL)

    def _set(self, account: Account, client: Client, dollars: float) -> None:
        grants = self._grants.setdefault(account, {})
        if (total := self._sums.get(account)) and client in total.clients:
            total.held += dollars - grants.get(client, 0)
        else:
            self._sums.pop(account, None)
        grants[client] = dollars
        if account[1] and not dollars:  # in a shared account it stays, so that its client counts
            self._drop(account, client)

    def _drop(self, account: Account, client: Client) -> None:
        del self._grants[account][client]
        if not self._grants[account]:
            del self._grants[account]
