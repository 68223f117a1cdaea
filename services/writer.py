"""Decides and appends: different aggregates at once, one aggregate in order."""

import asyncio
from collections.abc import Callable
from typing import Any, Self

from ..client.link import NoAnswer, NotSent
from ..events import limits
from ..events.loop import Basis
from ..events.record import Event, Record, encode
from .clock import now
from .journal import Journal
from .metrics import Metrics
from .stamp import Stamp
from .stream import PAUSE, Conflict
from .trail import Trail

Decide = Callable[[Trail | None], Event | None]


class Writer:
    def __init__(self, journal: Journal, metrics: Metrics) -> None:
        self.journal = journal
        self.metrics = metrics
        self.lanes: dict[str, Lane] = {}

    def lane(self, aggregate: str) -> "Lane":
        """Enter it at once, with `async with`."""
        if aggregate not in self.lanes:
            self.lanes[aggregate] = Lane(self, aggregate)
        return self.lanes[aggregate]


class Lane:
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

    async def settled(self) -> None:
        """Waits until the view holds this lane's own records."""
        await self._journal.follower.reached(self._appended)

    async def commit(self, stamp: Stamp, decide: Decide) -> Record[Any] | None:
        """The command's record, be it from an earlier attempt; None if nothing is to change."""
        while True:
            await self.settled()
            trail = self._journal.find(self._aggregate)
            if trail and (first := await self.first_attempt(trail, stamp)):
                return first
            stamp.in_doubt = False  # any append of ours has lost its place to another record
            stamp.check_deadline()
            event = decide(trail)
            if event is None:
                return None
            record, stored = self._record(trail, stamp, event)
            if stamp.dry_run or await self._append(stamp, stored, self._last_position()):
                return record

    async def first_attempt(self, trail: Trail, stamp: Stamp) -> Record[Any] | None:
        """The record that the command made before, if it is a resend."""
        checked: set[int] = set()
        # Fetching lets the view move on, so look again until nothing new turns up.
        while versions := set(trail.versions_with(stamp.command_id)) - checked:
            checked.add(version := min(versions))
            record = await self._journal.record_at(trail, version)
            if stamp.is_resend_of(record):
                return record
        return None

    def _record(self, trail: Trail | None, stamp: Stamp, event: Event) -> tuple[Record[Any], bytes]:
        version = trail.latest.version + 1 if trail else 1
        record = stamp.record(
            event,
            id=f"{self._aggregate}.{version}",
            source=f"/{self._journal.subjects.prefix}",
            subject=self._aggregate.partition(".")[2],
            version=version,
            time=max(now(), trail.latest.time) if trail else now(),  # a clock can go back
            prev=trail.digest if trail else None,
        )
        stored = encode(record)
        limits.check_size("the record", len(stored), limits.RECORD)
        if trail and not isinstance(event, Basis):
            limits.check_size("the reply", len(stored) + trail.basis_size, limits.PAGE)
        return record, stored

    async def _append(self, stamp: Stamp, stored: bytes, expected: int) -> bool:
        """False if the decision must be made again."""
        journal, metrics = self._journal, self._writer.metrics
        subject = journal.subjects.journal(self._aggregate)
        expect = {"Nats-Expected-Last-Subject-Sequence": str(expected)}
        while True:
            try:
                self._appended = await stamp.attempt(journal.stream.append(subject, stored, expect))
            except NoAnswer:
                metrics.appends["unanswered"] += 1
            except Conflict:
                metrics.appends["conflict"] += 1
            except NotSent:
                pass
            else:
                metrics.appends["stored"] += 1
                journal.follower.appended(self._appended, stored)
                return True
            await journal.follower.caught_up()
            if self._aggregate in journal.corrupt or self._last_position() != expected:
                return False
            await asyncio.sleep(PAUSE / 10)
            if not stamp.in_doubt:
                return False
            # The place is still free, so the first may yet land. Sending the same again is safe.
            stamp.check_deadline()

    def _last_position(self) -> int:
        trail = self._journal.trails.get(self._aggregate)
        return trail.positions[-1] if trail else 0

    def _leave(self) -> None:
        self._users -= 1
        if not self._users:
            del self._writer.lanes[self._aggregate]
