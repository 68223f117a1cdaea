"""Tails the turn records, from as far back as an open turn can have one."""

import asyncio
from collections.abc import Callable
from datetime import datetime, timedelta

from ...events import limits
from ..telemetry.logs import log
from .consumer import Sink
from .stream import Stream, StreamInfo
from .tail import Tail

# Every open turn has a record within this time of the stream's last, so a new replica need read no
# further back. The service sees to that for a turn on its client's lease.
OPEN_WITHIN = timedelta(seconds=limits.LEASE + 60)


class TurnsTail(Tail):
    """Tolerates missing records: turn records expire, and clients resend their open turns."""

    def __init__(
        self, stream: Stream, subject: str, sink: Sink, on_begin: Callable[[int, float], None]
    ) -> None:
        """`on_begin` is called with the position and time after which the sink gets all records."""
        super().__init__(stream, subject, sink)
        self.begun = asyncio.Event()  # set once it is known from where the sink gets records
        self._on_begin = on_begin

    async def _is_whole(self, info: StreamInfo) -> bool:
        if not self.position and info.state.messages:
            moment = info.state.last_ts - OPEN_WITHIN
            position = await self.last_before(moment)
            if not self.position:
                self._on_begin(position, moment.timestamp())
                self._advance(position)
        self._advance(info.state.first_seq - 1)  # what has expired will never come
        self.begun.set()
        return True

    async def _lost(self, info: StreamInfo, position: int, stored: bytes) -> None:
        detail = f"{self.stream.name} has lost records that it held, up to position {position}"
        log.error("turn records lost", detail=detail)
        self.position, self._last = 0, (0, b"")
        self._on_begin(0, 0)

    async def last_before(self, moment: datetime) -> int:
        """Finds the sequence of the last message before a moment, by bisection."""
        low, high = max(self.info.state.first_seq - 1, 0), self.head
        while low < high:
            middle = (low + high + 1) // 2
            found = await self.stream.following(self.subject, middle - 1)
            low, high = (middle, high) if found and found.time < moment else (low, middle - 1)
        return low
