"""What a replica holds of one aggregate: the aggregate itself, and where to find its records."""

from array import array
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from struct import Struct
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from zlib import compress, crc32, decompress

import msgspec
from msgspec.structs import replace

from ...domain.aggregate import Aggregate
from ...domain.fleet import Fleet
from ...domain.loop import Loop
from ...domain.override import Override
from ...domain.proposal import Proposal
from ...domain.revisions import Revised
from ...domain.rollout import Rollout
from ...domain.spend_limit import Limit, Marks
from ...domain.statement import Statement
from ...events.loop import Basis, Handle, OverrideApplied, OverrideRemoved, Started
from ...events.record import TYPES, Record, decode_record, digest, encode
from ...events.value import fields_of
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
    "spend": Marks,
    "proposal": Proposal,
    **dict.fromkeys(("teams", "identity", "emergency"), Statement),
}
_SWEPT = {OverrideApplied, OverrideRemoved}
_COMMANDS_REMEMBERED = 2000
_COMMAND = Struct("=II")  # the checksum of an id, and its version: far less memory than a dict


class _Packed(msgspec.Struct, array_like=True, gc=False):
    records: list[bytes]  # that replay into the aggregate
    digest: str
    positions: bytes
    commands: bytes
    basis_versions: tuple[int, ...]
    basis_size: int
    started_at: float
    handover_version: int
    turning_points: list[bytes] | None


_unpack = msgspec.msgpack.Decoder(_Packed).decode


class Replayed(Generic[A]):
    __slots__ = (
        "_commands",
        "_on_unpack",
        "_packed",
        "aggregate",
        "basis_size",
        "basis_versions",
        "digest",
        "latest",
        "positions",
        "started_at",
        "turning_points",
    )

    aggregate: A
    latest: Record[Any]
    digest: str  # of the latest record

    def __init__(
        self, on_unpack: Callable[["Replayed[Any]"], None], packed: bytes | None = None
    ) -> None:
        """A loop that is `packed`, as from a snapshot, is unpacked when it is first looked at."""
        self._on_unpack, self._packed = on_unpack, packed
        if packed is None:
            self.positions = array("Q")  # by version
            self._commands = bytearray()
            self.basis_versions: tuple[int, ...] = ()  # of a loop: its starts and redefinitions
            self.basis_size = 0
            self.started_at = 0.0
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
            self._commands += _COMMAND.pack(crc32(record.commandid.encode()), version)
            if len(self._commands) > _COMMANDS_REMEMBERED * _COMMAND.size:
                del self._commands[: _COMMAND.size]
        if isinstance(event, Basis):
            self.basis_versions += (version,)
            self.basis_size = len(stored)
            if isinstance(event, Started):
                self.started_at = record.time.timestamp()

    @property
    def handle(self: "Replayed[Loop]") -> Handle:
        return handle_of(self.aggregate.basis, self.latest)

    @property
    def is_packed(self) -> bool:
        return self._packed is not None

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
        while (at := self._commands.find(fingerprint, at + 1)) >= 0:
            if at % _COMMAND.size == 0:
                found.append(_COMMAND.unpack_from(self._commands, at)[1])
        return found

    def save(self: "Replayed[Loop]") -> bytes:
        if self._packed:
            return self._packed
        latest, loop = self.latest, self.aggregate
        # A made-up start gives the aggregate its basis, and the latest record all else.
        start = Started(**fields_of(loop.basis, Basis))
        before = replace(latest, type=TYPES[Started], version=latest.version - 1, data=start)
        packed = _Packed(
            [*map(encode, (before, latest) if before.version else (latest,))],
            self.digest,
            self.positions.tobytes(),
            bytes(self._commands),
            self.basis_versions,
            self.basis_size,
            self.started_at,
            loop.handover_version,
            self.turning_points.save() if self.turning_points else None,
        )
        return compress(msgspec.msgpack.encode(packed), 1)

    def pack_away(self: "Replayed[Loop]") -> None:
        """Shrinks the loop to a few hundred bytes, until it is next used."""
        self._packed = self.save()
        for name in {*self.__slots__} - {"_packed", "_on_unpack"}:
            delattr(self, name)

    def _note_turning_points(self: "Replayed[Loop]", record: Record[Any], fleet: Fleet) -> None:
        old = self.aggregate.basis.definition
        new = record.data.definition if isinstance(record.data, Basis) else old
        self.turning_points = self.turning_points or TurningPoints()
        with suppress(IndexError):  # the revision is corrupt, and nothing can explain it
            before = self.latest.data, fleet.revisions(old.name)[old.revision - 1]
            after = record.data, fleet.revisions(new.name)[new.revision - 1]
            self.turning_points.add(record.version, before, after)

    def _unpack(self: "Replayed[Loop]", stored: bytes) -> None:
        packed, loop = _unpack(decompress(stored)), None
        for self.latest in map(decode_record, packed.records):
            self.aggregate = loop = Loop.replay(loop, self.latest)
        if packed.handover_version:
            self.aggregate.handover_version = packed.handover_version
        self.digest, self.positions = packed.digest, array("Q", packed.positions)
        self._commands, self._packed = bytearray(packed.commands), None
        self.basis_versions, self.basis_size = packed.basis_versions, packed.basis_size
        self.started_at = packed.started_at
        points = packed.turning_points
        self.turning_points = TurningPoints(points) if points else None
        self._on_unpack(self)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Unpacks on first use. Python calls this only for an attribute that is not set."""
            if self._packed:
                self._unpack(self._packed)
            return object.__getattribute__(self, name)
