"""Decides and appends: different aggregates at once, one aggregate in order."""

import asyncio
from collections.abc import Callable
from copy import copy
from typing import Any, Self

from ...domain.aggregate import Aggregate
from ...events import limits
from ...events.errors import ChangeError
from ...events.loop import Basis, Interrupted, OverrideApplied, OverrideRemoved
from ...events.record import Event, Record, encode
from ...transport.link import NoAnswer, NotSent
from ..jetstream.clock import now
from ..jetstream.stream import IN_ORDER, PAUSE, Conflict
from ..state.journal_view import JournalView
from ..state.replayed import Replayed
from ..telemetry.metrics import Metrics
from .command_context import CommandContext

# They are made of what the view holds already. Other events are decoded, and so shared among loops.
_IN_BULK = OverrideApplied, OverrideRemoved, Interrupted


class Writer:
    def __init__(self, journal: JournalView, metrics: Metrics) -> None:
        self.journal = journal
        self.metrics = metrics
        self.locks: dict[str, AggregateLock] = {}
        self.sweep_due = asyncio.Event()  # by this replica, which therefore sweeps at once

    def lock(self, aggregate: str) -> "AggregateLock":
        """Enter it at once, with `async with`."""
        if aggregate not in self.locks:
            self.locks[aggregate] = AggregateLock(self, aggregate)
        return self.locks[aggregate]


class AggregateLock:
    """The right to write to one aggregate on this replica. Compare-and-swap stops others."""

    def __init__(self, writer: Writer, aggregate: str) -> None:
        self._writer = writer
        self._journal = writer.journal
        self._aggregate = aggregate
        self._lock = asyncio.Lock()
        self._users = 0
        self._appended = 0  # the position of our last record, which the view may not have yet

    async def __aenter__(self) -> Self:
        self._users += 1
        try:
            await self._lock.acquire()
        except BaseException:
            self._leave()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()
        self._leave()

    async def wait_until_folded(self) -> None:
        """Waits until the view holds this lock's own records."""
        await self._journal.tail.reached(self._appended)

    async def commit(
        self,
        context: CommandContext,
        decide: Callable[[Any], None],
        create: Callable[[], Aggregate | None] | None = None,
    ) -> Record[Any] | None:
        """The command's record, be it from an earlier attempt; None if nothing is to change.

        `decide` gets a copy of the aggregate as it was replayed. If none was, `create` makes one.
        """
        while True:
            await self.wait_until_folded()
            replayed = self._journal.find(self._aggregate)
            if replayed and (first := await self.first_attempt(replayed, context)):
                return first
            context.in_doubt = False  # any append of ours has lost its place to another record
            if (decided := self._decide(replayed, context, decide, create)) is None:
                return None
            record, stored = decided
            if context.dry_run or await self._append(context, stored, self._last_position()):
                return record

    async def commit_unasked(
        self, context: CommandContext, replayed: Replayed[Any], decide: Callable[[Any], None]
    ) -> Record[Any] | None:
        """Decides on the view as it is, for NATS to store only if that was the whole journal.

        None leaves the command to `commit`, since only a fresh view may refuse it.
        """
        if context.dry_run or replayed.versions_with(context.command_id):
            return None
        try:
            decided = self._decide(replayed, context, decide)
        except ChangeError:
            return None
        if decided is None:
            return None
        (record, stored), end = decided, self._journal.tail.position
        return record if await self._append(context, stored, self._last_position(), end) else None

    async def first_attempt(
        self, replayed: Replayed[Any], context: CommandContext
    ) -> Record[Any] | None:
        """The record that the command made before, if it is a resend."""
        if not context.may_be_stored:
            return None
        checked: set[int] = set()
        # Fetching lets the view move on, so look again until nothing new turns up.
        while versions := set(replayed.versions_with(context.command_id)) - checked:
            checked.add(version := min(versions))
            record = await self._journal.past.record_at(replayed, version)
            if context.is_resend_of(record):
                return record
        return None

    def _decide(
        self,
        replayed: Replayed[Any] | None,
        context: CommandContext,
        decide: Callable[[Any], None],
        create: Callable[[], Aggregate | None] | None = None,
    ) -> tuple[Record[Any], bytes] | None:
        context.check_deadline()
        aggregate: Aggregate | None
        if replayed:
            decide(aggregate := copy(replayed.aggregate))
        else:
            assert create is not None
            aggregate = create()
        event = aggregate and aggregate.decided()
        return self._record(replayed, context, event) if event else None

    def _record(
        self, replayed: Replayed[Any] | None, context: CommandContext, event: Event
    ) -> tuple[Record[Any], bytes]:
        version = replayed.latest.version + 1 if replayed else 1
        time = max(now(), replayed.latest.time) if replayed else now()  # a clock can go back
        id, prev = f"{self._aggregate}.{version}", replayed.digest if replayed else None
        record = context.record(event, self._journal.subjects, id, version, time, prev)
        stored = encode(record)
        limits.check_size("the record", len(stored), limits.RECORD)
        if replayed and not isinstance(event, Basis):
            limits.check_size("the reply", len(stored) + replayed.basis_size, limits.PAGE)
        if isinstance(event, _IN_BULK) and not context.dry_run:
            self._journal.own.expect(record, stored)
        return record, stored

    async def _append(
        self, context: CommandContext, stored: bytes, expected: int, end: int | None = None
    ) -> bool:
        """False if the decision must be made again. `end` is where the journal must end."""
        journal, metrics = self._journal, self._writer.metrics
        subject = journal.subjects.journal(self._aggregate)
        expect = {"Nats-Expected-Last-Subject-Sequence": str(expected)}
        if end is not None:
            expect[IN_ORDER] = str(end)
        while True:
            try:
                self._appended = await context.attempt(
                    journal.stream.append(subject, stored, expect)
                )
            except NoAnswer:
                metrics.appends["unanswered"] += 1
            except Conflict:
                metrics.appends["conflict"] += 1
            except NotSent:
                pass
            else:
                metrics.appends["stored"] += 1
                journal.tail.appended(self._appended, stored)
                return True
            await journal.tail.caught_up()
            moved = self._last_position() != expected or end not in (None, journal.tail.position)
            if moved or self._aggregate in journal.corrupt:
                return False
            await asyncio.sleep(PAUSE / 10)
            if not context.in_doubt:
                return False
            # The place is still free, so the first may yet land. Sending the same again is safe.
            context.check_deadline()

    def _last_position(self) -> int:
        replayed = self._journal.replayed.get(self._aggregate)
        return replayed.positions[-1] if replayed else 0

    def _leave(self) -> None:
        self._users -= 1
        if not self._users:
            del self._writer.locks[self._aggregate]
