"""Records that leases have lapsed, and keeps old open turns where a new replica will find them."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import count, islice
from typing import Any

from ...domain.lease import Lease, TurnKey, has_passed
from ...events.commands import TurnRenew
from ...events.errors import ChangeError
from ...events.lease import LeaseEnded
from ...events.record import Record, encode
from ...events.turn import TurnEvent
from ...transport.link import NoAnswer, NotSent
from ..jetstream.clock import now
from ..jetstream.stream import WAIT, StoreFailed
from ..jetstream.turns_tail import OPEN_WITHIN
from ..state.ticks import until_the_next_tick
from ..state.view_reader import ViewReader
from ..telemetry.logs import log
from ..writing.command_context import CommandContext
from ..writing.turn_writer import append_turn

_QUEUE_WAIT = 30.0
_PROBE = TurnRenew(lease_id="-", dry_run=True)
_AT_ONCE = 512
RESTATE_AFTER = OPEN_WITHIN / 2  # checked twice in that time

# A loop or a lease, the record in whose author's name we write, and the event to write.
Due = tuple[str, Record[Any], TurnEvent | LeaseEnded]


class LeaseKeeper(ViewReader):
    async def run(self) -> None:
        restate_at = now()
        for tick in count():
            try:
                await self._lapse()
                if tick % 4 == 0:
                    self.turns.book.forget(now())
                self.journal.past.release()
                if now() >= restate_at:
                    await self._restate()
                    restate_at = now() + RESTATE_AFTER / 2
            except (ChangeError, StoreFailed) as error:
                log.error("cannot keep the leases", detail=str(error))
                await asyncio.sleep(WAIT)
            await asyncio.sleep(until_the_next_tick())

    async def _lapse(self) -> None:
        moment, interrupted, stuck = now(), self.journal.interrupted, []
        if interrupted.is_check_due(moment):
            await self.turns.tail.caught_up()  # another replica may have seen the turn before us
            stuck = interrupted.overdue(self.turns.book, moment, self.turns.uptime.since)
        if not any(self._overdue(moment, stuck)):
            return
        # Renewals may be waiting behind a flood. This probe queues behind them, so wait for it.
        with suppress(NoAnswer, NotSent):
            link, subjects = self.turns.stream.link, self.journal.subjects
            await link.request(
                subjects.command(_PROBE.verb, "-", "loopsteer"), encode(_PROBE), _QUEUE_WAIT
            )
            lapsing = [
                lease for lease in self.turns.book.clients.values() if lease.expires_at <= moment
            ]
            for due in self._overdue(moment, stuck), self._last_totals(lapsing):
                while await self._write(due):
                    pass

    def _overdue(self, moment: datetime, stuck: list[TurnKey]) -> Iterator[Due]:
        """The lapses to record. Each is checked as it is taken, since renewals keep coming."""
        book, uptime = self.turns.book, self.turns.uptime
        for lease in [lease for lease in book.leases() if lease.expires_at <= moment]:
            if lease.is_over(moment, uptime.since):
                if lease.id:
                    yield lease.id, lease.last, LeaseEnded(lapsed_at=lease.expires_at)
                elif lease.open and (turn := book.find(*next(iter(lease.open)))):
                    yield turn.last.subject, turn.last, turn.lapse()
        for loop, name in stuck:
            turn = book.find(loop, name)
            if turn and turn.is_open and has_passed(turn.latest.lease, uptime.since, moment):
                yield loop, turn.last, turn.lapse()

    def _last_totals(self, leases: list[Lease]) -> Iterator[Due]:
        """Records each abandoned turn's spend under its loop, where `turns` will find it."""
        for key in [key for lease in leases for key in lease.lapsed]:
            if (turn := self.turns.book.find(*key)) and turn.lapsed and turn.spent:
                yield turn.last.subject, turn.last, turn.lapse()

    async def _restate(self) -> None:
        """Writes a fresh record for each old open turn, since a new replica reads no old ones."""
        book, before = self.turns.book, now() - RESTATE_AFTER
        keys = [key for lease in book.clients.values() for key in lease.open]
        turns = (book.find(*key) for key in keys)
        due = (
            (turn.last.subject, turn.last, turn.renewed(now()))
            for turn in turns
            if turn and turn.is_open and turn.last.time < before
        )
        while await self._write(due):
            await self._lapse()

    async def _write(self, due: Iterator[Due]) -> bool:
        """Appends the next batch of due records. False if none was left."""
        await self.turns.tail.caught_up()
        appends = [
            append_turn(self.turns, name, event, CommandContext.following(cause))
            for name, cause, event in islice(due, _AT_ONCE)
        ]
        await self.turns.tail.reached(max(await asyncio.gather(*appends), default=0))
        return bool(appends)
