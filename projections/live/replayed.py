"""What a replica holds of one aggregate: the aggregate itself, and where to find its records."""

from array import array
from bisect import bisect_right
from contextlib import suppress
from struct import Struct
from typing import Any, Generic, TypeVar
from zlib import crc32

from ...domain.aggregate import Aggregate
from ...domain.fleet import Fleet
from ...domain.loop import Loop
from ...domain.override import Override
from ...domain.proposal import Proposal
from ...domain.revisions import Revised
from ...domain.rollout import Rollout
from ...domain.spend_limit import Limit, SpendMarks
from ...domain.statement import Statement
from ...events.loop import Basis, Handle, OverrideApplied, OverrideRemoved, Started
from ...events.record import Record, digest
from ..handle import handle_of
from .turning_points import SHORT, TurningPoints

A = TypeVar("A", bound=Aggregate)

_AGGREGATES: dict[str, type[Aggregate]] = {
    "loop": Loop,
    "override": Override,
    "definition": Revised,
    "catalog": Revised,
    "rollout": Rollout,
    "spend_limit": Limit,
    "spend": SpendMarks,
    "proposal": Proposal,
    **dict.fromkeys(("teams", "identity", "emergency"), Statement),
}
_SWEPT = {OverrideApplied, OverrideRemoved}
_COMMANDS_REMEMBERED = 2000
_COMMAND = Struct("=II")  # the checksum of an id, and its version: far less memory than a dict


class Replayed(Generic[A]):
    __slots__ = (
        "__weakref__",
        "aggregate",
        "basis_size",
        "basis_versions",
        "commands",
        "digest",
        "latest",
        "positions",
        "started_at",
        "turned_at",
        "turning_points",
    )

    aggregate: A
    latest: Record[Any]
    digest: str  # of the latest record

    def __init__(self) -> None:
        self.positions = array("Q")  # by version
        self.commands = bytearray()
        self.basis_versions: tuple[int, ...] = ()  # of a loop: its starts and redefinitions
        self.basis_size = 0
        self.started_at = 0.0
        self.turned_at: float | None = None  # its last start or turn, as of when it was shelved
        self.turning_points: TurningPoints | None = None

    def add(
        self: "Replayed[Any]", position: int, record: Record[Any], stored: bytes, fleet: Fleet
    ) -> None:
        kind, version, event = record.kind, record.version, record.data
        if version > SHORT and kind == "loop":
            self._note_turning_points(record, fleet)
        self.aggregate = _AGGREGATES[kind].replay(self.aggregate if version > 1 else None, record)
        self.latest, self.digest = record, digest(stored)
        self.positions.append(position)
        if type(event) not in _SWEPT:  # a sweep must not push users' command ids out
            self.commands += _COMMAND.pack(crc32(record.commandid.encode()), version)
            if len(self.commands) > _COMMANDS_REMEMBERED * _COMMAND.size:
                del self.commands[: _COMMAND.size]
        if isinstance(event, Basis):
            self.basis_versions += (version,)
            self.basis_size = len(stored)
            if isinstance(event, Started):
                self.started_at = record.time.timestamp()

    @property
    def handle(self: "Replayed[Loop]") -> Handle:
        return handle_of(self.aggregate.basis, self.latest)

    def basis_version(self, version: int) -> int:
        """The version of the loop's last start or redefinition, at or before `version`."""
        return self.basis_versions[max(bisect_right(self.basis_versions, version) - 1, 0)]

    def explaining(self, version: int) -> list[int]:
        """The versions whose records tell who set each part of the setting at `version`."""
        found = self.turning_points.explaining(version) if self.turning_points else set()
        found |= {*range(1, min(version, SHORT) + 1), version}
        return sorted(found | {*map(self.basis_version, found)})

    def versions_with(self, command_id: str) -> list[int]:
        """The versions whose command may have had this id."""
        fingerprint, found = _COMMAND.pack(crc32(command_id.encode()), 0)[:4], []
        at = -1
        while (at := self.commands.find(fingerprint, at + 1)) >= 0:
            if at % _COMMAND.size == 0:
                found.append(_COMMAND.unpack_from(self.commands, at)[1])
        return found

    def _note_turning_points(self: "Replayed[Loop]", record: Record[Any], fleet: Fleet) -> None:
        old = self.aggregate.basis.definition
        new = record.data.definition if isinstance(record.data, Basis) else old
        self.turning_points = self.turning_points or TurningPoints()
        with suppress(IndexError):  # the revision is corrupt, and nothing can explain it
            before = self.latest.data, fleet.revisions(old.name)[old.revision - 1]
            after = record.data, fleet.revisions(new.name)[new.revision - 1]
            self.turning_points.add(record.version, before, after)
