"""Appends to the journal: different aggregates in parallel, and each one's records in order."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from copy import copy
from typing import Any
from weakref import WeakValueDictionary

from ...domain.aggregate import Aggregate, require_version
from ...domain.preview import basis_of
from ...domain.rights import needs_approval
from ...events import limits
from ...events.loop import Basis
from ...events.record import Event, Record, encode
from ...projections.live.replayed import Replayed
from ...transport.link import NoAnswer, NotSent
from ..jetstream.clock import now
from ..jetstream.stream import PAUSE, Conflict
from ..state.journal_view import JournalView
from ..telemetry.metrics import Metrics
from .command_context import CommandContext

Decide = Callable[[Any], None]
Create = Callable[[], Aggregate | None]


class Writer:
    def __init__(self, journal: JournalView, metrics: Metrics) -> None:
        self.journal = journal
        self.metrics = metrics
        self.sweep_due = asyncio.Event()  # tells this replica's sweeper to start at once
        self._locks: WeakValueDictionary[str, AggregateLock] = WeakValueDictionary()

    @asynccontextmanager
    async def lock(self, aggregate: str, is_bulk: bool = False) -> AsyncIterator["AggregateLock"]:
        """Waits until nothing else on this replica is writing to the aggregate.

        With `is_bulk`, nobody is waiting for a reply, so the records give way to commands.
        """
        lock = self._locks.setdefault(aggregate, AggregateLock(self, aggregate))
        async with lock.mutex:
            lock.is_bulk = is_bulk
            yield lock

    async def transact(
        self, aggregate: str, context: CommandContext, decide: Decide, create: Create = lambda: None
    ) -> Record[Any] | None:
        """Commits one decision on a fresh view, and waits until the view holds its record.

        It checks the command's `if_version` first. A new aggregate is at version 0.
        """
        name = aggregate.partition(".")[2]

        def decide_at_version(existing: Aggregate) -> None:
            require_version(name, existing.version, context.if_version)
            decide(existing)

        def create_at_version_0() -> Aggregate | None:
            require_version(name, 0, context.if_version)
            return create()

        await self.journal.tail.caught_up()
        async with self.lock(aggregate) as lock:
            record = await lock.commit(context, decide_at_version, create_at_version_0)
            await lock.wait_until_folded()
        return record


class AggregateLock:
    """Writes to one aggregate. Compare-and-swap settles a race with another replica."""

    def __init__(self, writer: Writer, aggregate: str) -> None:
        self.mutex = asyncio.Lock()
        self.is_bulk = False
        self._journal = writer.journal
        self._metrics = writer.metrics
        self._aggregate = aggregate
        self._appended = 0  # the position of our last record, which the view may not have yet

    async def wait_until_folded(self) -> None:
        """Waits until the view holds the records written under this lock."""
        await self._journal.tail.reached(self._appended)

    async def commit(
        self, context: CommandContext, decide: Decide, create: Create = lambda: None
    ) -> Record[Any] | None:
        """Runs a decision, appends its event, and returns the record. None if nothing changed.

        `decide` gets a copy of the aggregate. If the aggregate is new, `create` makes it instead.
        A resent command gets the record of its first attempt.
        """
        while True:
            await self.wait_until_folded()
            replayed = self._journal.find(self._aggregate)
            if replayed and (first := await self.first_attempt(replayed, context)):
                return first
            context.in_doubt = False  # another record has taken the place of any earlier append
            context.check_deadline()
            context.admit()
            if context.dry_run or context.if_preview:
                context.basis = basis_of(self._aggregate, self._journal.version_of)
                if context.if_preview:
                    context.if_preview.require_basis(context.basis, self._aggregate)
            aggregate: Aggregate | None
            if replayed:
                decide(aggregate := copy(replayed.aggregate))
            else:
                aggregate = create()
            if aggregate is None or (event := aggregate.decided()) is None:
                return None
            record, stored = self._record(replayed, context, event)
            if context.dry_run:
                context.rehearsed = record
                return record
            if context.lacks_approval:
                raise needs_approval(context.right)
            if announce := context.announce:  # the view moves on meanwhile, so decide again
                context.announce = None
                await announce(record)
            elif await self._append(context, stored):
                return record

    async def first_attempt(
        self, replayed: Replayed[Any], context: CommandContext
    ) -> Record[Any] | None:
        """Returns the record that an earlier attempt of this command stored, if any."""
        checked: set[int] = set()
        # More records may arrive while we fetch one, so repeat until all have been checked.
        while versions := set(replayed.versions_with(context.command_id)) - checked:
            checked.add(version := min(versions))
            record = await self._journal.past.record_at(replayed, version)
            if context.is_resend_of(record):
                return record
        return None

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
        return record, stored

    async def _append(self, context: CommandContext, stored: bytes) -> bool:
        """True once the record is stored. False if the decision must be made again."""
        journal, expected = self._journal, self._last_position()
        subject = journal.subjects.journal(self._aggregate)
        expect = {"Nats-Expected-Last-Subject-Sequence": str(expected)}
        while True:
            try:
                self._appended = await context.attempt(
                    journal.stream.append(subject, stored, expect, self.is_bulk)
                )
            except NoAnswer:
                self._metrics.appended("unanswered")
            except Conflict:
                self._metrics.appended("conflict")
            except NotSent:
                pass
            else:
                self._metrics.appended("stored")
                journal.tail.appended(self._appended, stored)
                return True
            await journal.tail.caught_up()
            if self._last_position() != expected or self._aggregate in journal.corrupt:
                return False
            await asyncio.sleep(PAUSE / 10)
            if not context.in_doubt:
                return False
            # The unanswered append may still land. Resending is safe: compare-and-swap admits one.
            context.check_deadline()

    def _last_position(self) -> int:
        replayed = self._journal.replayed.get(self._aggregate)
        return replayed.positions[-1] if replayed else 0
