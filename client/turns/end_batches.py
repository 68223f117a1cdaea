"""Sends the ends of turns that wait together in one request."""

import asyncio
from collections import deque
from collections.abc import Callable
from itertools import starmap
from typing import NamedTuple, cast

from msgspec.structs import replace

from ...events import limits
from ...events.commands import Command, OtherEnd, TurnEnd
from ...events.errors import LoopsteerError
from ...events.replies import Reply
from ...transport.batcher import Batcher
from ..caller import Caller

_WAIT = 6.0  # longer than the service takes to give up
_UNANSWERED = 2  # batches. More would only add to an overload


class Parcel(NamedTuple):
    """A command in the outbox."""

    loop: str
    command: Command
    cached: int | None  # its id in the cache
    recorded: asyncio.Future[None]  # or refused for good


class EndBatches:
    """Tries each batch once. If that fails, its ends go to `retry`, for an answer of their own."""

    def __init__(
        self, caller: Caller, finish: Callable[[Parcel], None], retry: Callable[[Parcel], None]
    ) -> None:
        self._caller, self._finish, self._retry = caller, finish, retry
        self._batcher = Batcher(_take, self._send, _UNANSWERED)

    def add(self, parcel: Parcel) -> None:
        self._batcher.add(parcel)

    async def close(self) -> None:
        await self._batcher.close()

    async def _send(self, parcels: list[Parcel]) -> None:
        (loop, end), *others = [(it.loop, cast(TurnEnd, it.command)) for it in parcels]
        outcome = self._finish
        try:
            together = replace(end, others=(*starmap(OtherEnd, others),)) if others else end
            await self._caller.attempt(loop, together, Reply, _WAIT)
        except LoopsteerError:
            outcome = self._retry
        for parcel in parcels:
            outcome(parcel)


def _take(waiting: deque[Parcel]) -> list[Parcel]:
    """So few that they fit one request, unless their `usage` is unusually large."""
    return [waiting.popleft() for _ in range(min(len(waiting), limits.REPORT))]
