"""Tails the turn records, from as far back as an open turn can have one."""

import logging
from datetime import datetime, timedelta

from ...events import limits
from .clock import now
from .stream import StreamInfo
from .tail import Tail

log = logging.getLogger("loopsteer")

# Every open turn has a record within its lease, so a new replica need read no further back.
_OPEN_WITHIN = timedelta(seconds=limits.LEASE + 60)


class TurnsTail(Tail):
    """Turn records expire, and losing some stops nothing: their leases were the clients' word."""

    async def _is_whole(self, info: StreamInfo) -> bool:
        if not self.position:
            self._advance(await self._last_before(now() - _OPEN_WITHIN))
        self._advance(info.state.first_seq - 1)  # what has expired will never come
        return True

    async def _lost(self, info: StreamInfo, position: int, stored: bytes) -> None:
        detail = f"{self.stream.name} has lost records that it held, up to position {position}"
        log.error("turn records lost", extra={"fields": {"detail": detail}})
        self.position, self._last = 0, (0, b"")

    async def _last_before(self, moment: datetime) -> int:
        low, high = max(self.info.state.first_seq - 1, 0), self.head
        while low < high:
            middle = (low + high + 1) // 2
            found = await self.stream.following(self._subject, middle - 1)
            low, high = (middle, high) if found and found.time < moment else (low, middle - 1)
        return low
