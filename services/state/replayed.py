"""What a replica holds of one aggregate: the aggregate itself, and where to find its records."""

from array import array
from struct import Struct
from typing import Any, Generic, TypeVar

from ...domain.aggregate import Aggregate
from ...domain.loop import Loop
from ...events.loop import Handle
from ...events.record import Record
from ...projections.handle import handle_of

A = TypeVar("A", bound=Aggregate)

_COMMANDS_REMEMBERED = 2000
_COMMAND = Struct("=qI")  # the hash of an id, and its version: a tenth of a dict's memory


class Replayed(Generic[A]):
    __slots__ = (
        "_commands",
        "aggregate",
        "basis_size",
        "basis_versions",
        "digest",
        "latest",
        "positions",
        "started_at",
    )

    aggregate: A
    latest: Record[Any]
    digest: str  # of the latest record

    def __init__(self) -> None:
        self.positions = array("Q")  # by version
        self._commands = bytearray()
        self.basis_versions: tuple[int, ...] = ()  # of a loop: its starts and redefinitions
        self.basis_size = 0
        self.started_at = 0.0

    @property
    def handle(self: "Replayed[Loop]") -> Handle:
        return handle_of(self.aggregate.basis, self.latest)

    def remember(self, command_id: str, version: int) -> None:
        self._commands += _COMMAND.pack(hash(command_id), version)
        if len(self._commands) > _COMMANDS_REMEMBERED * _COMMAND.size:
            del self._commands[: _COMMAND.size]

    def versions_with(self, command_id: str) -> list[int]:
        """The versions whose command may have had this id."""
        fingerprint, found = _COMMAND.pack(hash(command_id), 0)[:8], []
        at = len(self._commands)
        while (at := self._commands.rfind(fingerprint, 0, at)) >= 0:
            if at % _COMMAND.size == 0:
                found.append(_COMMAND.unpack_from(self._commands, at)[1])
        return found
