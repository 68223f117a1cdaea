"""A replica's view of the journal. Records reach it through its tail alone."""

import logging
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ...domain.active_override import RunningLoop
from ...domain.aggregate import Aggregate
from ...domain.fleet import Fleet
from ...domain.interrupts import Interrupts
from ...domain.loop import Loop
from ...domain.override import Override
from ...domain.revisions import Revised
from ...domain.rollout import Rollout
from ...domain.sweep import rollout_name
from ...events import loop
from ...events.errors import ChangeError
from ...events.loop import Revision, Setting
from ...events.record import Record, UnreadableRecord, digest
from ...events.rollout import DefinedWithRollout
from ...events.subjects import Subjects
from ...projections.chain import break_in_chain
from ..jetstream.journal_tail import JournalTail
from ..jetstream.stream import Stored, Stream
from .census import Census
from .own_records import OwnRecords
from .past import Past
from .replayed import Replayed
from .turning_points import SHORT, TurningPoints

log = logging.getLogger("loopsteer")

_AGGREGATES: dict[str, type[Aggregate]] = {
    "loop": Loop,
    "override": Override,
    "definition": Revised,
    "catalog": Revised,
    "rollout": Rollout,
}
_SWEPT = {loop.OverrideApplied, loop.OverrideRemoved}
_COUNTED = loop.Basis, loop.Stopped
_PLAIN = {loop.ModeChanged, loop.InferenceChanged}  # most records, and they need no index


class JournalView:
    def __init__(
        self, stream: Stream, subjects: Subjects, is_pinned: Callable[[str, int], bool]
    ) -> None:
        self.stream = stream
        self.subjects = subjects
        self.tail = JournalTail(stream, subjects, self._fold)
        self.past = Past(stream, is_pinned)
        self.own = OwnRecords()
        self.replayed: dict[str, Replayed[Any]] = {}  # by aggregate, such as "loop.billing-7"
        self.corrupt: dict[str, ChangeError] = {}  # likewise
        self.newer_type: str | None = None  # of a record that only a later release can fold
        self.fleet = Fleet(self.corrupt)
        self.census = Census(self.replayed)
        self.stopping: set[str] = set()
        self.stopped: set[str] = set()
        self._to_pack: deque[Replayed[Loop]] = deque()  # stopped loops that are still objects
        self._on_unpack = self._pack_if_stopped  # one bound method for all loops
        self.defined: dict[str, list[Record[Any]]] = {}  # by definition
        self.loops_on: Counter[Revision] = Counter()  # that have not stopped
        self.interrupted = Interrupts()
        # What a sweep's progress is counted from.
        self.sweep_causes: list[str] = []  # for each record, its override or `rollout_name`
        self.sweep_records = 0
        self.uncounted: set[str] = set()
        self.before_change: Callable[[str, Replayed[Loop]], None] | None = None  # of a loop
        self._names: dict[str, list[str]] = {"loop": [], "override": []}
        self._sorted: dict[str, int] = {}  # how many names of each kind there were then
        self._prefix_length = len(subjects.journal(""))

    def find(self, aggregate: str) -> Replayed[Any] | None:
        if aggregate in self.corrupt:
            raise ChangeError.of(self.corrupt[aggregate].problem)
        return self.replayed.get(aggregate)

    def loop(self, name: str) -> Replayed[Loop]:
        if (replayed := self.find(f"loop.{name}")) is None:
            raise ChangeError("unknown_loop", f"there is no loop {name}; start it first")
        return replayed

    def override(self, name: str) -> Replayed[Override]:
        if (replayed := self.find(f"override.{name}")) is None:
            raise ChangeError("unknown_override", f"there is no override {name}")
        return replayed

    def names(self, kind: str, after: str | None = None) -> list[str]:
        """The loops or overrides, sorted, the corrupt ones included."""
        names = self._names[kind]
        if self._sorted.get(kind) != len(names):
            names.sort()  # nearly sorted already, so this is one pass
            self._sorted[kind] = len(names)
        return names[bisect_right(names, after) :] if after else names[:]

    def sound_loop(self, name: str) -> Replayed[Loop] | None:
        aggregate = f"loop.{name}"
        return None if aggregate in self.corrupt else self.replayed.get(aggregate)

    def running_loops(self) -> Iterator[RunningLoop]:
        for name in self._names["loop"]:
            found = None if name in self.stopped else self.sound_loop(name)
            if found and found.aggregate.status == "running":
                with suppress(ChangeError):  # its revision is corrupt
                    basis = found.aggregate.basis
                    yield name, basis.definition, basis.labels, found.aggregate.menu(self.fleet)

    def expire_corrupt_override(self, name: str) -> None:
        """It can take no record, but its last sound terms still end on time."""
        self.fleet.drop_override(name)
        self.sweep_causes.append(name)

    def pack_stopped(self, most: int) -> None:
        for _ in range(min(most, len(self._to_pack))):
            replayed = self._to_pack.popleft()
            if not replayed.is_packed and replayed.aggregate.status == "stopped":
                replayed.pack_away()

    def _pack_if_stopped(self, replayed: Replayed[Loop]) -> None:
        if replayed.aggregate.status == "stopped":
            self._to_pack.append(replayed)

    def resume(self, others: Iterable[Stored], loops: Mapping[str, bytes], last: Stored) -> None:
        """From a snapshot of the loops, and the journal's own records of everything else."""
        for stored in others:
            self._fold(stored.position, stored.subject, stored.data)
        self.replayed |= {
            aggregate: Replayed(self._on_unpack, packed) for aggregate, packed in loops.items()
        }
        self._names["loop"] = [aggregate.removeprefix("loop.") for aggregate in loops]
        self.tail.resume(last.position, last.data)

    def _fold(self, position: int, subject: str, stored: bytes) -> None:
        aggregate = subject[self._prefix_length :]
        if aggregate in self.corrupt or self.newer_type:
            return
        replayed = self.replayed.get(aggregate)
        try:
            record = self.own.decode(stored)
        except UnreadableRecord as error:
            self._stop(aggregate, position, f"it cannot be read: {error}")
            return
        version, previous = (len(replayed.positions), replayed.digest) if replayed else (0, None)
        if why := break_in_chain(record, aggregate, version, previous):
            self._stop(aggregate, position, why)
            return
        if record.is_newer:
            self.newer_type = record.type
            self.tail.halt()
            return
        before, kind = replayed.aggregate if replayed else None, record.kind
        if replayed is None:
            self._list(aggregate)
            replayed = self.replayed[aggregate] = Replayed(self._on_unpack)
        elif kind == "loop":
            self.past.keep(replayed.latest)
            if self.before_change:
                self.before_change(aggregate, replayed)
            if record.version > SHORT:
                self._note_turning_points(replayed, record)
            self.census.add(replayed, -1)
        if isinstance(record.data, _COUNTED):
            self._count(before, record.data)
        replayed.aggregate = _AGGREGATES[kind].replay(before, record)
        replayed.latest, replayed.digest = record, digest(stored)
        replayed.positions.append(position)
        if kind == "loop":
            self.census.add(replayed, 1)
        if type(record.data) not in _SWEPT:  # no sweep may push a user's id out
            replayed.remember(record.commandid, record.version)
        if type(record.data) not in _PLAIN:
            self._index(replayed, record, len(stored))
        elif self.fleet.rollouts:  # a change may let it take a revision that it has refused
            self.uncounted.add(record.subject)

    def _note_turning_points(self, replayed: Replayed[Loop], record: Record[Any]) -> None:
        revisions = self.fleet.revisions((old := replayed.aggregate.basis.definition).name)
        new = record.data.definition if isinstance(record.data, loop.Basis) else old
        points = replayed.turning_points = replayed.turning_points or TurningPoints()
        with suppress(IndexError):  # the revision is corrupt, and nothing can explain it
            points.resume(replayed.latest.data, revisions[old.revision - 1])
            points.add(
                record.version, record.data, self.fleet.revisions(new.name)[new.revision - 1]
            )

    def _count(self, before: Loop | None, event: Setting) -> None:
        if before and before.status != "stopped":
            self.loops_on[before.basis.definition] -= 1
        if isinstance(event, loop.Basis):
            self.loops_on[event.definition] += 1

    def _index(self, replayed: Replayed[Any], record: Record[Any], size: int) -> None:
        name, event = record.subject, record.data
        if record.kind != "loop":
            self.fleet.fold(record)
            if record.kind == "override":
                self.sweep_causes.append(name)
            elif record.kind == "rollout" or isinstance(event, DefinedWithRollout):
                self.sweep_causes.append(rollout_name(name))
            if record.kind == "definition":
                self.defined.setdefault(name, []).append(record)
            return
        if self.sweep_causes:
            self.uncounted.add(name)
        self.sweep_records += type(event) in _SWEPT or type(event) is loop.Redefined
        (self.stopping.add if replayed.aggregate.status == "stopping" else self.stopping.discard)(
            name
        )
        if isinstance(event, loop.Stopped):
            self.stopped.add(name)
            self._to_pack.append(replayed)
        elif isinstance(event, loop.Basis):
            self.stopped.discard(name)
            replayed.basis_size = size
            if isinstance(event, loop.Started):
                replayed.started_at = record.time.timestamp()
            replayed.basis_versions += (record.version,)
        elif isinstance(event, loop.Interrupted):
            for turn in event.turns:
                self.interrupted.add((name, turn), record.time)

    def _list(self, aggregate: str) -> None:
        kind, _, name = aggregate.partition(".")
        if kind in self._names and aggregate not in self.replayed:
            self._names[kind].append(name)

    def _stop(self, aggregate: str, position: int, why: str) -> None:
        message = f"{aggregate[:300]} is stopped by its record at position {position}: {why[:300]}"
        self._list(aggregate)
        self.corrupt[aggregate] = ChangeError("journal_corrupt", message, position=position)
        log.error("journal corrupt", extra={"fields": {"position": position, "detail": message}})
