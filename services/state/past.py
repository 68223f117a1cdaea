"""Looks up a loop as it was. A view holds only its latest record, so this reads the stream."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from ...domain.loop import Loop
from ...events.errors import ChangeError
from ...events.loop import Basis, Handle
from ...events.record import Record, decode_record, digest
from ...events.turn import TurnState
from ...projections.handle import handle_of, runs_on
from ...projections.live.groups import Version
from ...projections.live.replayed import Replayed
from ..jetstream.stream import Stream

_CALLS_A_ROUND = 60


class Past:
    def __init__(self, stream: Stream, is_pinned: Callable[[str, int], bool]) -> None:
        self._is_pinned = is_pinned
        self._pinned: dict[tuple[str, int], Version] = {}  # by loop and version
        self._unchecked: list[tuple[str, int]] = []  # in this round of `release`
        self._share = 0  # of those, for each call
        self._stream = stream

    def keep(self, basis: Basis, record: Record[Any]) -> None:
        """Caches a loop's version while a turn pins it, so that open turns need no reads."""
        if self._is_pinned(record.subject, record.version):
            self._pinned[record.subject, record.version] = Version(basis, record)

    def release(self) -> None:
        """Drops the records that no turn pins, among a few. A look at all would stall commands."""
        if not self._unchecked:
            self._unchecked, self._share = [*self._pinned], len(self._pinned) // _CALLS_A_ROUND + 1
        for _ in range(min(self._share, len(self._unchecked))):
            if not self._is_pinned(*(key := self._unchecked.pop())):
                del self._pinned[key]

    def at_hand(self, loop: Replayed[Loop], version: int) -> Version | None:
        """The loop at a version, if that is in memory."""
        if version == loop.latest.version:
            return Version(loop.aggregate.basis, loop.latest)
        return self._pinned.get((loop.latest.subject, version))

    async def loop_at(self, loop: Replayed[Loop], version: int) -> Version:
        if kept := self.at_hand(loop, version):
            return kept
        record = await self.record_at(loop, version)
        self.keep(basis := await self._basis_at(loop, record), record)
        return Version(basis, record)

    async def record_at(self, replayed: Replayed[Any], version: int) -> Record[Any]:
        latest = replayed.latest
        if version == latest.version:
            return latest
        if latest.kind == "loop" and (kept := self.at_hand(replayed, version)):
            return kept.record
        if not 1 <= version < latest.version:
            message = f"{latest.subject} has the versions 1 to {latest.version}, not {version}"
            raise ChangeError("unknown_version", message, version=latest.version)
        return decode_record(await self._stored_at(replayed, version))

    async def digest_at(self, loop: Replayed[Loop], version: int) -> str:
        latest = version == loop.latest.version
        return loop.digest if latest else digest(await self._stored_at(loop, version))

    async def handle_at(self, loop: Replayed[Loop], version: int) -> Handle:
        return handle_of(*await self.loop_at(loop, version))

    async def pinned_by(self, loop: Replayed[Loop], turn: TurnState) -> Handle:
        """What a turn runs on."""
        version = loop.latest.version if turn.setting else turn.version
        return runs_on(turn, *await self.loop_at(loop, version))

    async def handle_after(self, loop: Replayed[Loop] | None, record: Record[Any]) -> Handle:
        """The Handle after any record of a loop, even one that is not folded yet."""
        return handle_of(await self._basis_at(loop, record) if loop else record.data, record)

    async def last_version(
        self, loop: Replayed[Loop], low: int, high: int, holds: Callable[[Record[Any]], bool]
    ) -> int:
        """Bisects for the last version, up to `high`, that `holds`. Gives `low` if none past it."""
        while low < high:
            middle = (low + high + 1) // 2
            if holds(await self.record_at(loop, middle)):
                low = middle
            else:
                high = middle - 1
        return low

    async def version_at(self, loop: Replayed[Loop], moment: datetime) -> int:
        """The loop's version at a moment. It bisects, since a loop's times never go backwards."""
        latest = loop.latest.version
        if version := await self.last_version(loop, 0, latest, lambda it: it.time <= moment):
            return version
        first = await self.record_at(loop, 1)
        message = f"{first.subject} did not exist then; it was started at {first.time.isoformat()}"
        raise ChangeError("unknown_version", message, field="at_time")

    async def _basis_at(self, loop: Replayed[Loop], record: Record[Any]) -> Basis:
        """The loop's last start or redefinition, as of one of its records."""
        if isinstance(record.data, Basis):
            return record.data
        if record.version > loop.basis_versions[-1]:
            return loop.aggregate.basis
        basis: Basis = (await self.record_at(loop, loop.basis_version(record.version))).data
        return basis

    async def _stored_at(self, replayed: Replayed[Any], version: int) -> bytes:
        return (await self._stream.get(replayed.positions[version - 1])).data
