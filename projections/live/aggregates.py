"""Every aggregate as its records leave it, and which ones a bad record has stopped."""

from bisect import bisect_right
from typing import Any

from ...domain.diversion import diverted
from ...domain.fleet import Fleet
from ...domain.loop import Loop
from ...domain.override import Override
from ...domain.proposal import Proposal
from ...events.errors import ChangeError
from ...events.loop import Basis, Handle
from ...events.override import Select, Terms
from ...events.record import Record, UnreadableRecord, decode_record
from ..verification import break_in_chain
from .failovers import FailoverHistory
from .holdings import Holdings
from .replayed import Replayed
from .spend_limits import LimitHistory
from .stops import Stops


class Aggregates:
    def __init__(self) -> None:
        self.replayed = Holdings()
        self.changed: set[str] = set()  # loops with a record since `Shelver` last looked
        self.corrupt: dict[str, ChangeError] = {}  # by aggregate
        self.fleet = Fleet(self.corrupt)
        self.failovers = FailoverHistory()
        self.limits = LimitHistory()
        self.stops = Stops()
        self._names: dict[str, list[str]] = {"override": [], "proposal": []}
        self._sorted: dict[str, int] = {}  # how many names of each kind the last sort had

    def next_record(self, aggregate: str, stored: bytes) -> Record[Any]:
        """Decodes a record. Raises UnreadableRecord unless it follows the aggregate's latest."""
        try:
            record = decode_record(stored)
        except UnreadableRecord as error:
            raise UnreadableRecord(f"it cannot be read: {error}") from None
        replayed = self.replayed.get(aggregate)
        version, previous = (len(replayed.positions), replayed.digest) if replayed else (0, None)
        if why := break_in_chain(record, aggregate, version, previous):
            raise UnreadableRecord(why)
        return record

    def add(
        self, aggregate: str, position: int, record: Record[Any], stored: bytes
    ) -> Replayed[Any]:
        if (replayed := self._awake(aggregate)) is None:
            replayed = self.replayed.objects[aggregate] = Replayed()
        replayed.add(position, record, stored, self.fleet)
        if record.kind == "loop":
            self.stops.add(record)
            self.changed.add(record.subject)
        else:
            self.fleet.fold(record)
            self.limits.add(record, replayed.digest, self.fleet.teams)
            if record.kind == "override":
                self.failovers.add(position, record, replayed.digest, self.fleet)
        return replayed

    def scope_of(self, spend_limit: str) -> Select | None:
        limit = self.limits.now.by_name.get(spend_limit)
        return limit.select if limit else None

    def mark_corrupt(self, aggregate: str, position: int, why: str) -> ChangeError:
        message = f"{aggregate[:300]} is stopped by its record at position {position}: {why[:300]}"
        self._awake(aggregate)
        if aggregate.startswith("loop."):
            self.changed.add(aggregate.removeprefix("loop."))
        self.corrupt[aggregate] = ChangeError("journal_corrupt", message, position=position)
        return self.corrupt[aggregate]

    def find(self, aggregate: str) -> Replayed[Any] | None:
        if aggregate in self.corrupt:
            raise ChangeError.of(self.corrupt[aggregate].problem)
        return self.replayed.get(aggregate)

    def loop(self, name: str) -> Replayed[Loop]:
        if (replayed := self.find(f"loop.{name}")) is None:
            raise ChangeError("unknown_loop", f"there is no loop {name}; start it first")
        return replayed

    def current(self, loop: Replayed[Loop]) -> Handle:
        """A loop's latest Handle, diverted by the failovers in force."""
        return diverted(loop.handle, self.failovers.now)

    def override(self, name: str) -> Replayed[Override]:
        if (replayed := self.find(f"override.{name}")) is None:
            raise ChangeError("unknown_override", f"there is no override {name}")
        return replayed

    def proposal(self, id: str) -> Replayed[Proposal]:
        if (replayed := self.find(f"proposal.{id}")) is None:
            raise ChangeError("unknown_proposal", f"there is no proposal {id}")
        return replayed

    def version_of(self, aggregate: str) -> int:
        replayed = self.replayed.get(aggregate)
        return len(replayed.positions) if replayed else 0

    def basis_of(self, loop: str) -> Basis | None:
        replayed = self.replayed.get(f"loop.{loop}")
        return replayed.aggregate.basis if replayed else None

    def last_terms(self, override: str) -> Terms | None:
        replayed = self.replayed.get(f"override.{override}")
        return replayed.aggregate.terms if replayed else None

    def sound_loop(self, name: str) -> Replayed[Loop] | None:
        """The loop, or None if it is unknown or corrupt."""
        aggregate = f"loop.{name}"
        return None if aggregate in self.corrupt else self.replayed.get(aggregate)

    def names(self, kind: str, after: str | None = None) -> list[str]:
        """The overrides or proposals, sorted, the corrupt ones included."""
        names = self._names[kind]
        if self._sorted.get(kind) != len(names):
            names.sort()
            self._sorted[kind] = len(names)
        return names[bisect_right(names, after or "") :]

    def _awake(self, aggregate: str) -> Replayed[Any] | None:
        """Returns an aggregate that is about to change. If it is new, only lists its name."""
        kind, _, name = aggregate.partition(".")
        replayed = self.replayed.wake(name) if kind == "loop" else self.replayed.get(aggregate)
        if replayed is None and kind == "loop":
            self.replayed.awake.add(name)
        elif replayed is None and kind in self._names:
            self._names[kind].append(name)
        return replayed
