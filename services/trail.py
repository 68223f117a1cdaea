"""What a replica holds of one aggregate: its latest record, and where to find the others."""

from array import array
from struct import Struct
from typing import Any

from ..domain.loop import Loop
from ..domain.override import Override
from ..events.loop import (
    Handle,
    Redefined,
    Started,
)
from ..events.record import Record
from ..projections.handle import handle_of, status_after

_COMMANDS_REMEMBERED = 2000


_COMMAND = Struct("=qI")  # the hash of an id, and its version: a tenth of a dict's memory


class Trail:
    __slots__ = (
        "_commands",
        "basis",
        "basis_size",
        "basis_versions",
        "digest",
        "latest",
        "positions",
    )

    latest: Record[Any]
    basis: Started | Redefined  # of a loop: its last start or redefinition
    digest: str

    def __init__(self) -> None:
        self.positions = array("Q")  # by version
        self._commands = bytearray()
        self.basis_versions: tuple[int, ...] = ()
        self.basis_size = 0

    @property
    def handle(self) -> Handle:
        return handle_of(self.basis, self.latest)

    @property
    def running(self) -> bool:
        return status_after(self.latest.data) == "running"

    def loop(self) -> Loop:
        """An aggregate of its own to decide on, so a decision that fails leaves no trace."""
        return Loop.resume(self.latest.subject, self.latest.version, self.basis, self.latest.data)

    def override(self) -> Override:
        return Override.resume(self.latest.subject, self.latest.version, self.latest.data)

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
