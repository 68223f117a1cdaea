"""How a client with many loops gets their records: it long-polls with the `news` query."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from time import monotonic
from uuid import uuid4

from ...events.queries import GetNews
from ...events.replies import NewsReply
from ..caller import Caller
from .feed import Freshness
from .watch import HEAD_CHECK

_NAMED_AT_ONCE = 200  # this many ids to follow, and as many to leave, fit one request
_LOST_AFTER = 1.3  # seconds. The service holds a question for 0.9 at most.
_GATHER = 0.02  # seconds for which new loops are gathered, to be named in one question


class Following:
    def __init__(self, caller: Caller) -> None:
        self.freshness = Freshness()  # of the loops that are followed and confirmed
        self._caller = caller
        self._id = uuid4().hex
        self._number = 0
        self._waiting: asyncio.Timeout | None = None
        self._tidy_at = 0.0
        self._overdue = False  # whether the last question went unanswered
        self._to_name: set[str] = set()
        self._unconfirmed: set[str] = set()  # named but not confirmed, so named again each second
        self._begin()

    def _begin(self) -> None:
        self._answered = self._after = 0
        self._source: tuple[str, int] | None = None
        self._followed: set[str] = set()
        self._to_leave: set[str] = set()

    def name(self, loop: str) -> None:
        """Has the next question ask for a loop's version, and for its records from then on."""
        self._to_name.add(loop)
        if waiting := self._waiting:
            self._waiting = None
            if not waiting.expired():
                waiting.reschedule(asyncio.get_running_loop().time() + _GATHER)

    def confirm(self, loop: str) -> bool:
        """Notes that a loop is current. True if the service will tell of its next record."""
        self._unconfirmed.discard(loop)
        return loop in self._followed and loop not in self._to_name

    def question(self, held: Collection[str]) -> GetNews:
        if monotonic() >= self._tidy_at:
            self._tidy(held)
        loops = [self._to_name.pop() for _ in range(min(len(self._to_name), _NAMED_AT_ONCE))]
        self._unconfirmed.update(loops)
        self._followed.update(loops)
        self._to_leave.difference_update(loops)
        self._number += 1
        return GetNews(
            follower=self._id,
            number=self._number,
            answered=self._answered,
            after=self._after,
            loops=tuple(loops),
            leave=tuple(islice(self._to_leave, _NAMED_AT_ONCE)),
            can_wait=not (loops or self._overdue),
        )

    async def ask(self, question: GetNews) -> NewsReply | None:
        """Returns None if the answer is overdue, or if there is a new loop to name."""
        self._overdue = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOST_AFTER if question.can_wait else None) as timeout:
                self._waiting = timeout if question.can_wait else None
                try:
                    reply = await self._caller.query(
                        question, NewsReply, held=_LOST_AFTER * question.can_wait
                    )
                finally:
                    self._waiting = None
                self._overdue = False
                return reply
        return None

    def goes_on(self, question: GetNews, reply: NewsReply) -> bool:
        """Takes a reply. False if a record may be missed, so every loop must be named again."""
        source = reply.journal_id, self._caller.gaps  # in a gap, the journal may be swapped
        if reply.following and reply.head >= self._after and self._source in (None, source):
            self._answered, self._after, self._source = question.number, reply.until, source
            self._to_leave.difference_update(question.leave)
            return True
        self._begin()
        return False

    def _tidy(self, held: Collection[str]) -> None:
        """Names the unconfirmed loops again, and leaves those that the client has dropped."""
        self._tidy_at = monotonic() + HEAD_CHECK
        self._unconfirmed = {loop for loop in self._unconfirmed if loop in held}
        self._to_name |= self._unconfirmed
        if len(self._followed) > len(held):
            self._to_leave |= self._followed.difference(held)
            self._followed = self._followed - self._to_leave
