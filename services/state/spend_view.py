"""Counts spend under each limit as it is recorded, and reads back what was spent before."""

import asyncio
from collections import deque
from contextlib import aclosing
from datetime import datetime

from msgspec import msgpack

from ...domain.cover import LimitsInForce
from ...domain.turn import Turn
from ...events.spend import Spend
from ...events.spend_limit import Account, SpendLimit, Standing
from ...projections.live.grant_book import Client, GrantBook
from ...projections.live.spend_count import SpendCount
from ...projections.live.turn_book import TurnBook
from ..jetstream.clock import now
from ..jetstream.turns_tail import OPEN_WITHIN
from ..telemetry.logs import log
from .journal_view import JournalView
from .list_prices import load_list_prices
from .turns_view import TurnsView

Charge = tuple[str, int, Spend]  # a loop, the version that its turn pinned, and what it spent
Counts = dict[str, SpendCount]  # by limit

_COUNT_WAIT = 1.0  # seconds for which an answer waits for a new limit's count


class SpendView:
    def __init__(self, journal: JournalView, turns: TurnsView) -> None:
        self._journal, self._turns = journal, turns
        self.limits = LimitsInForce()  # those that `counts` are of
        self.counts: Counts = {}
        self.grants = GrantBook(self._is_held)
        self.stirred: set[Account] = set()  # accounts to check for a warning or a limit
        self._charges: deque[Charge] = deque()  # whose loops' labels are still to be looked up
        self._taking = asyncio.Lock()
        self._counting: asyncio.Task[None] | None = None
        self._being_read: Counts = {}
        self._lacks_old_grants = True  # a new replica's tail begins only an hour back
        turns.book.on_spend.append(self._on_spend)
        turns.on_lease.append(self.grants.add)
        turns.on_loss.append(self.close)

    async def caught_up(self) -> None:
        for ticket in self._journal.tail.caught_up(), self._turns.tail.caught_up():
            await ticket
        await self.settled()

    async def settled(self) -> None:
        """Returns once the counts hold all that the tails have folded."""
        if self._charges or self.limits is not self._journal.limits.now:
            async with self._taking:
                await self._take(self._charges, self.limits, self.counts)
                self._follow_limits()

    async def counted(
        self, limits: tuple[SpendLimit, ...], wait: float | None = _COUNT_WAIT
    ) -> None:
        """Waits a moment for the spend from before these limits were set, and for list prices."""
        if limits:
            await load_list_prices()
        counts = filter(None, (self.counts.get(limit.name) for limit in limits))
        if self._counting and not all(count.is_whole for count in counts):
            await asyncio.wait([self._counting], timeout=wait)
            await self.settled()

    def standing(self, limit: SpendLimit, loop: str, client: Client | None = None) -> Standing:
        moment, account, count = now(), limit.account(loop), self.counts[limit.name]
        count.move_to(moment)
        granted = self.grants.granted(account, count.window.start, moment)
        clients = len(granted.clients) + (client not in granted.clients)
        if limit.each_loop:
            others = {(t.first.actor, t.latest.lease_id) for t in self._turns.book.open(loop)}
            clients = len(others | {client})
        return Standing(
            limit=limit.name,
            loop=account[1],
            dollars=limit.dollars,
            spent=round(count.spent(account[1]), 12),
            lapsed=granted.lapsed,
            held=max(round(granted.held, 12), 0),
            granted=self.grants.of(account, client) or 0,
            clients=clients,
            resets_at=count.window.end,
            counting=not count.is_whole,
        )

    async def covering(self, loop: str, version: int, of: LimitsInForce) -> tuple[SpendLimit, ...]:
        """The limits over a turn, by the labels that its loop had at that version."""
        journal = self._journal
        replayed = journal.replayed.get(f"loop.{loop}")
        if replayed is None or replayed.latest.version < version:
            await journal.tail.caught_up()
            if (replayed := journal.replayed.get(f"loop.{loop}")) is None:
                return ()
        basis = replayed.aggregate.basis
        if (then := replayed.basis_version(version)) != replayed.basis_versions[-1]:
            basis = (await journal.past.record_at(replayed, then)).data
        return of.covering(basis.definition, basis.labels)

    def forget_old_grants(self) -> None:
        moment = now()

        def start_of(limit: str) -> datetime:
            return self.counts[limit].window.start if limit in self.counts else moment

        self.grants.forget(start_of, moment)

    def close(self) -> None:
        """Drops the counts. They are made again from the records, if they are asked for."""
        self._stop_counting()
        self.limits, self.counts = LimitsInForce(), {}
        self._charges = deque()

    def save(self) -> bytes:
        whole = {name: count for name, count in self.counts.items() if count.is_whole}
        return msgpack.encode((whole, [*self._charges], self.grants.save()))

    def load(self, saved: bytes) -> None:
        self.counts, charges, grants = msgpack.decode(
            saved, type=tuple[Counts, list[Charge], bytes]
        )
        self.limits = LimitsInForce(count.limit for count in self.counts.values())
        self._charges.extend(charges)
        self.grants.load(grants)
        self._lacks_old_grants = False

    def _on_spend(self, turn: Turn, increase: Spend) -> None:
        if self.counts and increase.cost:
            self._charges.append(_charge(turn, increase))

    def _is_held(self, client: Client) -> bool:
        lease = self._turns.book.clients.get(client)
        return bool(lease and lease.held)

    async def _take(self, charges: deque[Charge], limits: LimitsInForce, counts: Counts) -> None:
        while charges:
            loop, version, spend = charges[0]
            for limit in await self.covering(loop, version, limits):
                counts[limit.name].add(loop, spend)
                if counts is self.counts:
                    self.stirred.add(limit.account(loop))
            charges.popleft()

    def _follow_limits(self) -> None:
        """Gives each limit a count, and has the earlier spend read back for those that are new."""
        self.limits, old, self.counts = self._journal.limits.now, self.counts, {}
        for name, limit in self.limits.by_name.items():
            suits = name in old and old[name].suits(limit)
            self.counts[name] = old[name] if suits else SpendCount.of(limit, now())
        is_wanted = any(self.counts.get(name) is it for name, it in self._being_read.items())
        if self._being_read and not is_wanted:
            self._stop_counting()
        if all(count.is_whole for count in self.counts.values()):
            self._lacks_old_grants = False
        elif not self._counting:
            self._counting = asyncio.create_task(self._count_earlier())

    def _stop_counting(self) -> None:
        if self._counting:
            self._counting.cancel()
        self._counting, self._being_read = None, {}

    async def _count_earlier(self) -> None:
        """A file may hold a hundred limits, so all that come during one reading share the next."""
        while counts := await self._begin_again():
            until, earlier = self._turns.tail.position, None
            while earlier is None:
                try:
                    earlier = await self._read_back(counts, until, self._lacks_old_grants)
                except Exception as error:  # mostly an outage of NATS; requests wait, so try again
                    log.warning("earlier spend is still to be counted", detail=repr(error))
                    await asyncio.sleep(1)
            for name, count in counts.items():
                count.complete(earlier[name], now())
            # Read again later, a grant could come back after its client has given it up.
            self._lacks_old_grants = False
        self._counting = None

    async def _begin_again(self) -> Counts:
        """Empties the counts that are not whole. They then get just the records that follow."""
        async with self._taking:
            await self._take(self._charges, self.limits, self.counts)
            limits = [count.limit for count in self.counts.values() if not count.is_whole]
            self._being_read = {limit.name: SpendCount.of(limit, now()) for limit in limits}
            self.counts |= self._being_read
            return self._being_read

    async def _read_back(self, of: Counts, until: int, with_grants: bool) -> Counts:
        limits = LimitsInForce(count.limit for count in of.values())
        counts = {name: SpendCount(it.limit, it.window, is_whole=True) for name, it in of.items()}
        book, charges = TurnBook(), deque[Charge]()
        book.on_spend.append(lambda *spent: charges.append(_charge(*spent)))
        # From a little earlier, to learn what the turns that were open then had already spent.
        since = min(count.window.start for count in counts.values()) - OPEN_WITHIN
        async with aclosing(self._turns.since(since, until)) as records:
            async for position, record in records:
                if record.kind == "turn":
                    book.add(position, record)
                    book.changed.clear()  # or it would hold the name of every loop
                elif record.kind == "lease":
                    book.add_lease(record)
                    if with_grants:
                        self.grants.add(record)
                await self._take(charges, limits, counts)
        return counts


def _charge(turn: Turn, increase: Spend) -> Charge:
    return turn.last.subject, turn.latest.version, increase
