"""A replica's view of the journal. Records reach it through the follower alone."""

import logging
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from ..domain.fleet import Fleet
from ..domain.menu import Menu
from ..events import limits
from ..events.errors import ChangeError
from ..events.loop import (
    Basis,
    Handle,
    InferenceChanged,
    Interrupted,
    ModeChanged,
    OverrideApplied,
    OverrideRemoved,
    Redefined,
    Started,
    Stopped,
    Stopping,
)
from ..events.record import Record, UnreadableRecord, decode_record, digest
from ..events.subjects import Subjects
from ..projections.chain import break_in_chain
from ..projections.handle import handle_of
from .clock import now
from .damage import JournalFollower
from .stream import Stream
from .trail import Trail

log = logging.getLogger("loopsteer")

_SWEPT = {OverrideApplied, OverrideRemoved}
_RECORDS_CACHED = 1024
_PLAIN = {ModeChanged, InferenceChanged}  # most records, and they need no index


class Journal:
    def __init__(self, stream: Stream, subjects: Subjects) -> None:
        self.stream = stream
        self.subjects = subjects
        self.follower = JournalFollower(stream, subjects, self._fold)
        self.corrupt: dict[str, ChangeError] = {}  # by aggregate
        self.newer_type: str | None = None  # of a record that only a later release can fold
        self.fleet = Fleet(self.corrupt)
        self.stopping: set[str] = set()
        self.interrupted: dict[tuple[str, str], datetime] = {}  # by loop and turn
        # What the sweep works from.
        self.overrides_changed = 0
        self.override_steps = 0
        self.unswept: set[str] = set()
        self.trails: dict[str, Trail] = {}  # by aggregate
        self._names: dict[str, list[str]] = {"loop": [], "override": []}
        self._cache: OrderedDict[int, bytes] = OrderedDict()
        self._prefix_length = len(subjects.journal(""))

    def find(self, aggregate: str) -> Trail | None:
        if aggregate in self.corrupt:
            raise ChangeError.of(self.corrupt[aggregate].problem)
        return self.trails.get(aggregate)

    def loop(self, name: str) -> Trail:
        trail = self.find(f"loop.{name}")
        if trail is None:
            raise ChangeError("unknown_loop", f"there is no loop {name}; start it first")
        return trail

    def override(self, name: str) -> Trail:
        trail = self.find(f"override.{name}")
        if trail is None:
            raise ChangeError("unknown_override", f"there is no override {name}")
        return trail

    def names(self, kind: str, after: str | None = None) -> list[str]:
        """The loops or overrides, sorted, the corrupt ones included."""
        names = self._names[kind]
        names.sort()  # nearly sorted already, so this is one pass
        return names[bisect_right(names, after) :] if after else names[:]

    def sound_loop(self, name: str) -> Trail | None:
        aggregate = f"loop.{name}"
        return None if aggregate in self.corrupt else self.trails.get(aggregate)

    def running_loops(self) -> Iterator[tuple[str, Mapping[str, str], Menu]]:
        """Each with its labels and its menu, unless a corrupt record hides that."""
        for name in self._names["loop"]:
            if (trail := self.sound_loop(name)) and trail.running:
                with suppress(ChangeError):
                    yield (
                        name,
                        trail.basis.labels,
                        self.fleet.menu(trail.basis.definition, trail.basis.pin),
                    )

    async def stored_at(self, trail: Trail, version: int) -> bytes:
        position = trail.positions[version - 1]
        if (stored := self._cache.get(position)) is None:
            stored = (await self.stream.get(position)).data
            if len(stored) < 16 * limits.KIB:
                self._cache[position] = stored
                if len(self._cache) > _RECORDS_CACHED:
                    self._cache.popitem(last=False)
        return stored

    async def record_at(self, trail: Trail, version: int) -> Record[Any]:
        if version == trail.latest.version:
            return trail.latest
        if not 1 <= version < trail.latest.version:
            message = (
                f"{trail.latest.subject} has the versions 1 to {trail.latest.version}, "
                f"not {version}"
            )
            raise ChangeError("unknown_version", message, version=trail.latest.version)
        return decode_record(await self.stored_at(trail, version))

    async def digest_at(self, trail: Trail, version: int) -> str:
        if version == trail.latest.version:
            return trail.digest
        return digest(await self.stored_at(trail, version))

    async def handle_after(self, record: Record[Any]) -> Handle:
        """For any record of a loop, or the one that is next."""
        if isinstance(record.data, Basis):
            return handle_of(record.data, record)
        trail = self.trails[f"loop.{record.subject}"]
        if record.version > trail.basis_versions[-1]:
            return handle_of(trail.basis, record)
        version = trail.basis_versions[bisect_right(trail.basis_versions, record.version) - 1]
        return handle_of((await self.record_at(trail, version)).data, record)

    async def handle_at(self, trail: Trail, version: int) -> Handle:
        return await self.handle_after(await self.record_at(trail, version))

    async def last_version(
        self, trail: Trail, low: int, high: int, holds: Callable[[Record[Any]], bool]
    ) -> int:
        """Bisects for the last version, up to `high`, that `holds`. Gives `low` if none past it."""
        while low < high:
            middle = (low + high + 1) // 2
            if holds(await self.record_at(trail, middle)):
                low = middle
            else:
                high = middle - 1
        return low

    async def version_at(self, trail: Trail, moment: datetime) -> int:
        """An aggregate's times never go backwards."""
        version = await self.last_version(
            trail, 0, trail.latest.version, lambda record: record.time <= moment
        )
        if version == 0:
            first = await self.record_at(trail, 1)
            message = (
                f"{first.subject} did not exist then; it was started at {first.time.isoformat()}"
            )
            raise ChangeError("unknown_version", message, field="at_time")
        return version

    def expire_corrupt_override(self, name: str) -> None:
        """It can take no record, but its last sound terms still end on time."""
        del self.fleet.overrides[name]
        self.overrides_changed += 1

    def forget_old_interrupts(self) -> None:
        """An interrupted turn's lease is not renewed, so none outlives the longest lease."""
        oldest = now() - timedelta(seconds=2 * limits.LEASE)
        self.interrupted = {turn: at for turn, at in self.interrupted.items() if at > oldest}

    def _fold(self, position: int, subject: str, stored: bytes) -> None:
        aggregate = subject[self._prefix_length :]
        if aggregate in self.corrupt or self.newer_type:
            return
        trail = self.trails.get(aggregate)
        try:
            record = decode_record(stored)
        except UnreadableRecord as error:
            self._stop(aggregate, position, f"it cannot be read: {error}")
            return
        version, previous = (len(trail.positions), trail.digest) if trail else (0, None)
        if why := break_in_chain(record, aggregate, version, previous):
            self._stop(aggregate, position, why)
            return
        if record.is_newer:
            self.newer_type = record.type
            self.follower.halt()
            return
        if trail is None:
            self._list(aggregate)
            trail = self.trails[aggregate] = Trail()
        trail.latest, trail.digest = record, digest(stored)
        trail.positions.append(position)
        if type(record.data) not in _SWEPT:  # no sweep may push a user's id out
            trail.remember(record.commandid, record.version)
        if type(record.data) not in _PLAIN:
            self._index(trail, record, len(stored))

    def _index(self, trail: Trail, record: Record[Any], size: int) -> None:
        name, event = record.subject, record.data
        if isinstance(event, Started | Redefined):
            trail.basis, trail.basis_size = event, size
            trail.basis_versions += (record.version,)
            if self.fleet.overrides or event.overrides:
                self.unswept.add(name)  # it may have raced an override
        elif type(event) in _SWEPT:
            self.override_steps += 1
            self.unswept.add(name)  # it may have landed late, after the override had ended
        elif isinstance(event, Interrupted):
            self.interrupted.update({(name, turn): record.time for turn in event.turns})
        elif isinstance(event, Stopping):
            self.stopping.add(name)
        elif isinstance(event, Stopped):
            self.stopping.discard(name)
        else:
            self.fleet.fold(record)
            self.overrides_changed += record.kind == "override"

    def _list(self, aggregate: str) -> None:
        kind, _, name = aggregate.partition(".")
        if kind in self._names and aggregate not in self.trails:
            self._names[kind].append(name)

    def _stop(self, aggregate: str, position: int, why: str) -> None:
        message = f"{aggregate[:300]} is stopped by its record at position {position}: {why[:300]}"
        self._list(aggregate)
        self.corrupt[aggregate] = ChangeError("journal_corrupt", message, position=position)
        log.error("journal corrupt", extra={"fields": {"position": position, "detail": message}})
