"""Answers a client of many loops with their records, and with no other loop's."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from operator import attrgetter
from time import monotonic

from msgspec import Raw

from ...events.queries import GetNews, GetVersions
from ...events.replies import NewsReply
from ...events.value import recast
from ..jetstream.clock import now
from ..state.followers import Follower
from ..state.paging import PageBuilder
from ..state.view_reader import ViewReader
from .views import ViewQueries

_HOLD = 0.9  # seconds. The view is checked every half second, so no Handle ages past 1.5.
_GATHER = 0.1  # seconds to wait for more, when records come as fast as in a sweep
_SWEEP_TAKES = timedelta(minutes=5)  # a sweep may pass by a loop that rests by then
_MOST = 2000  # records in a reply, and names


@dataclass
class NewsQuery(ViewReader):
    views: ViewQueries

    async def news(self, _: str, query: GetNews) -> NewsReply:
        """Called before the view has caught up, so that questions are taken in as they came."""
        asked_at, tail, followers = monotonic(), self.journal.tail, self.journal.followers
        follower, fresh_at = self._take_in(query), tail.fresh_at
        if query.loops or not query.can_wait or tail.position < query.after:
            await tail.caught_up()
            fresh_at = asked_at
        elif follower and not follower.unheard and followers.fleet_wide_at <= query.after:
            with suppress(TimeoutError):
                async with asyncio.timeout(_HOLD):
                    await follower.woken.wait()
            fresh_at = tail.fresh_at
        if follower and query.can_wait and len(follower.unheard) > 3:
            await asyncio.sleep(_GATHER)
        status = await self.views.versions("", GetVersions(loops=query.loops))
        if follower and followers.is_answering(follower, query):
            records, changed, until = _page(follower, query.after)
            if followers.sweep_at > query.after:
                changed |= self._left_behind(follower)
            if len(changed := changed.difference(query.loops)) <= _MOST:
                return recast(
                    status,
                    NewsReply,
                    records=records,
                    changed=tuple(changed),
                    until=until or status.head,
                    fresh_after=round(fresh_at - asked_at, 3),
                )
        return recast(status, NewsReply, following=False)

    def _take_in(self, query: GetNews) -> Follower | None:
        if follower := self.journal.followers.asks(query):
            for name in query.loops:
                loop = self.journal.sound_loop(name)
                self.journal.followers.follow(follower, name, loop.positions[-1] if loop else 0)
        return follower

    def _left_behind(self, follower: Follower) -> set[str]:
        """The follower's resting loops, which an override or a rollout reaches only once named.

        It does not pause, which on a busy replica would outlast the question. So it unpacks none.
        """
        journal, resting, soon = self.journal, self.turns.resting, now() + _SWEEP_TAKES
        by_then = soon.timestamp()
        return {
            name
            for name in self.turns.book.between_turns(follower.loops)
            if (loop := journal.replayed.objects.get(f"loop.{name}")) is None
            or (
                loop.aggregate.basis.idle
                and resting.watched.get(name, 0) <= by_then
                and resting.rests(loop, soon)
                and loop.aggregate.is_behind(journal.fleet)
            )
        }


def _page(follower: Follower, after: int) -> tuple[dict[str, list[Raw]], set[str], int | None]:
    """The records by loop, the loops to ask for by name, and where the page ends if more follow."""
    records, changed = defaultdict[str, list[Raw]](list), set[str]()
    page = PageBuilder[Raw](_MOST, share=0.5)
    for position, loop, stored in sorted(follower.unheard, key=attrgetter("position")):
        if position <= after:
            continue
        if stored is None:
            changed.add(loop)
        elif page.add(Raw(stored), extra=len(loop) + 6):
            records[loop].append(page.items[-1])
        else:
            return {**records}, changed, position - 1
    return {**records}, changed, None
