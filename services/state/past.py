"""Looks up a loop as it was. A view holds only its latest record, so this reads the stream."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from msgspec.structs import asdict, replace

from ...domain.loop import Loop
from ...events.errors import ChangeError
from ...events.loop import Basis, Handle
from ...events.record import Record, decode_record, digest
from ...events.turn import TurnState
from ...events.value import EMPTY
from ...projections.handle import handle_of
from ...projections.live.replayed import Replayed
from ..jetstream.stream import Stream

_CALLS_A_ROUND = 60
_UNKNOWN_OFFLINE = {"overrides": (), "fallbacks": (), "runtime": None, "detours": EMPTY}


class Past:
    def __init__(self, stream: Stream, is_pinned: Callable[[str, int], bool]) -> None:
        self._is_pinned = is_pinned
        self._pinned: dict[tuple[str, int], Record[Any]] = {}  # by loop and version
        self._unchecked: list[tuple[str, int]] = []  # in this round of `release`
        self._share = 0  # of those, for each call
        self._stream = stream

    def keep(self, record: Record[Any]) -> None:
        """Caches a record while a turn pins it, so that counting open turns needs no reads."""
        if self._is_pinned(record.subject, record.version) and record.kind == "loop":
            self._pinned[record.subject, record.version] = record

    def release(self) -> None:
        """Drops the records that no turn pins, among a few. A look at all would stall commands."""
        if not self._unchecked:
            self._unchecked, self._share = [*self._pinned], len(self._pinned) // _CALLS_A_ROUND + 1
        for _ in range(min(self._share, len(self._unchecked))):
            if not self._is_pinned(*(key := self._unchecked.pop())):
                del self._pinned[key]

    def at_hand(self, replayed: Replayed[Any], version: int) -> Record[Any] | None:
        """The record at a version, if it is in memory."""
        latest = replayed.latest
        if version == latest.version:
            return latest
        return self._pinned.get((latest.subject, version)) if latest.kind == "loop" else None

    async def record_at(self, replayed: Replayed[Any], version: int) -> Record[Any]:
        latest = replayed.latest
        if kept := self.at_hand(replayed, version):
            return kept
        if not 1 <= version < latest.version:
            message = f"{latest.subject} has the versions 1 to {latest.version}, not {version}"
            raise ChangeError("unknown_version", message, version=latest.version)
        self.keep(record := decode_record(await self._stored_at(replayed, version)))
        return record

    async def digest_at(self, loop: Replayed[Loop], version: int) -> str:
        latest = version == loop.latest.version
        return loop.digest if latest else digest(await self._stored_at(loop, version))

    async def handle_at(self, loop: Replayed[Loop], version: int) -> Handle:
        return await self.handle_after(loop, await self.record_at(loop, version))

    async def pinned_by(self, loop: Replayed[Loop], turn: TurnState) -> Handle:
        """What a turn runs on."""
        if turn.setting:
            setting = asdict(turn.setting) | _UNKNOWN_OFFLINE
            return replace(loop.handle, version=0, failover=None, model_override=None, **setting)
        return turn.runs_on(await self.handle_at(loop, turn.version))

    async def handle_after(self, loop: Replayed[Loop] | None, record: Record[Any]) -> Handle:
        """The Handle after any record of a loop, even one that is not folded yet."""
        if loop is None or isinstance(record.data, Basis):
            return handle_of(record.data, record)
        if record.version > loop.basis_versions[-1]:
            return handle_of(loop.aggregate.basis, record)
        version = loop.basis_version(record.version)
        return handle_of((await self.record_at(loop, version)).data, record)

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

    async def _stored_at(self, replayed: Replayed[Any], version: int) -> bytes:
        return (await self._stream.get(replayed.positions[version - 1])).data
